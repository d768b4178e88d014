// Knows the formats that we do not read, so that a sound file in one is not called corrupt.
#pragma once

#include "formats/zip.h"

namespace tensorblame {

// Each gives a sentence that names the format and says what to do, or nothing if it cannot tell.

std::string foreign_format_by_contents(const InputFile& file);
std::string foreign_format_by_name(const std::filesystem::path& path);

/// For a zip that holds nothing that we read. It always has an answer.
std::string foreign_format_of_zip(std::span<const ZipEntry> entries);

}  // namespace tensorblame
