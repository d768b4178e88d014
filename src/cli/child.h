// Runs the user's program so that it cannot tell that it has a parent in between.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "source/records.h"

namespace tensorblame::cli {

/// Throws if the program cannot be started. Each signal sent to this process reaches it once.
/// `on_tick` is called ten times a second. Once that returns true, the program has a moment to exit
/// by itself and is then terminated.
End run_child(const std::vector<std::string>& command, const std::function<bool()>& on_tick);

/// Dies of the signal that killed the program, so that our caller sees the same.
[[noreturn]] void die_of(int signal);

}  // namespace tensorblame::cli
