#pragma once

#include <filesystem>
#include <optional>

#include "source/source.h"

namespace tensorblame {

/// How to read a file that has no header.
struct RawLayout {
  DType dtype;
  Dims shape;  ///< One extent may be -1.
};

/// Opens any trace, checkpoint or dump. A file is known by its contents, and nothing in it is run.
std::unique_ptr<Source> open_source(const std::filesystem::path& path,
                                    const std::optional<RawLayout>& raw = {});

/// Several paths are the traces of the nodes of one run.
std::unique_ptr<Source> open_source(std::span<const std::filesystem::path> paths,
                                    const std::optional<RawLayout>& raw = {});

}  // namespace tensorblame
