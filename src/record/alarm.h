#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "tensorblame/event.h"

namespace tensorblame {

/// A new fault or hit, and what the user asked to have done about one.
struct Alarm {
  std::string text;
  bool prints = false;
  bool pauses = false;
  std::filesystem::path stops;  ///< The trace whose launcher is to be told, or empty.
};

/// Prints the alarm, and then opens a debugger or stops the program.
void respond(const Alarm& alarm, const Site* site, std::span<const Operand> inputs,
             std::span<const Operand> outputs);

}  // namespace tensorblame
