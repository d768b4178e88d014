#pragma once

#include <string_view>

#include "watch/condition.h"

namespace tensorblame {

/// Parses `rule` from offset `start` to its end. An error quotes the whole rule, with a caret.
Condition parse_condition(std::string_view rule, std::size_t start);

[[noreturn]] void throw_at(std::string_view rule, std::size_t offset, std::string_view problem);

}  // namespace tensorblame
