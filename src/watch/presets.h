// MindSpore's watch conditions, as shorthand for conditions of our own.
#pragma once

#include <span>
#include <string_view>

namespace tensorblame {

/// One part of a preset. In its text, $NAME stands for the argument of that name.
struct Clause {
  std::string_view parameter;  ///< The clause applies if this is given or has a default.
  std::string_view text;       ///< Empty if the parameter is only used by other clauses.
  std::string_view fallback;
};

struct Preset {
  std::string_view name;
  std::string_view aliases;
  std::span<const Clause> clauses;
  std::string_view joiner = "and";
  std::string_view precondition;
};

std::span<const Preset> all_presets();

}  // namespace tensorblame
