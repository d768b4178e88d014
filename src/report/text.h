// Helpers for all text that goes to a terminal.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/words.h"
#include "tensorblame/place.h"

namespace tensorblame {

/// "train.py:16", relative to `directory`, or to the package's root for an installed file.
std::string format_line(std::string_view file, std::uint32_t line, std::string_view directory);
std::string format_site(const Site* site, std::string_view directory);

/// The same for its line, or else the name of its node in a graph.
std::string format_place(const Place& place, std::string_view directory);

/// "1 op", "2,048 ops".
std::string counted(std::uint64_t count, std::string_view noun);

/// Lines whose cells are padded into columns.
std::vector<std::string> align_columns(const std::vector<std::vector<std::string>>& rows);

std::string table(const std::vector<std::vector<std::string>>& rows);

/// The entries of a source that are not numbers: a name, and why.
using Skipped = std::vector<std::pair<std::string, std::string>>;
std::string omission_lines(const Skipped& skipped, const std::vector<std::string>& gaps);

/// Once stderr is closed, the next file that the program opens takes its descriptor. This says
/// whether that descriptor is still stderr.
bool has_stderr();

/// Set by a launcher that has none, since its program may open a file before it loads us.
inline constexpr const char* no_stderr_variable = "TENSORBLAME_NO_STDERR";

/// One write, so that the messages of several processes do not interleave. It never raises SIGPIPE.
void write_to_stderr(std::string_view text);

}  // namespace tensorblame
