// Runs the user's program so that it cannot tell that it has a parent in between.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "source/records.h"

namespace tensorblame::cli {

/// Throws if the program cannot be started. Signals sent to this process are passed on. Once
/// `should_stop` holds, the program has a moment to exit by itself and is then terminated.
End run_child(const std::vector<std::string>& command, const std::function<bool()>& should_stop);

/// Dies of the signal that killed the program, so that our caller sees the same.
[[noreturn]] void die_of(int signal);

}  // namespace tensorblame::cli
