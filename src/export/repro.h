#pragma once

#include <filesystem>

#include "analysis/blame/verdict.h"

namespace tensorblame {

/// Writes a Python script that calls the first fault's op on the inputs that it had. Large ones go
/// into a file beside it. Throws if they were not kept, or a file exists.
void write_repro(const Verdict& verdict, const std::filesystem::path& script);

}  // namespace tensorblame
