// Looks both ways in a table of how some other format names our dtypes.
#pragma once

#include <array>
#include <optional>
#include <type_traits>
#include <utility>

#include "tensorblame/dtype.h"

namespace tensorblame {

template <class Code, std::size_t Size>
constexpr std::optional<Code> code_of(const std::array<std::pair<DType, Code>, Size>& table,
                                      DType dtype) {
  for (const auto& [ours, theirs] : table) {
    if (ours == dtype) return theirs;
  }
  return std::nullopt;
}

template <class Code, std::size_t Size>
constexpr std::optional<DType> dtype_with(const std::array<std::pair<DType, Code>, Size>& table,
                                          const std::type_identity_t<Code>& code) {
  for (const auto& [ours, theirs] : table) {
    if (theirs == code) return ours;
  }
  return std::nullopt;
}

}  // namespace tensorblame
