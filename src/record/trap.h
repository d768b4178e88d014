#pragma once

#include <string_view>

namespace tensorblame {

/// Prints `reason` and stops in the attached debugger. With none, SIGTRAP would kill the program,
/// so it goes on.
void trap_into_debugger(std::string_view reason);

}  // namespace tensorblame
