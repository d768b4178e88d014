// Small pieces of text handling that every layer needs.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorblame/dims.h"
#include "tensorblame/dtype.h"

namespace tensorblame {

/// Whether `word` is among the space-separated `words`.
bool is_one_of(std::string_view word, std::string_view words);

std::string to_lower(std::string_view text);
std::string_view trim(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);

/// The candidate that `word` is most likely a slip for, or nothing.
std::string_view closest_word(std::string_view word, std::span<const std::string_view> candidates);

/// A number to six digits, or "NaN", "+Inf" or "-Inf".
std::string format_number(double value);

/// "[2, 3]".
std::string format_shape(const Dims& shape);

/// A dtype as a user may write it: "float16", "F16", "fp16" or "half".
std::optional<DType> parse_dtype(std::string_view text);

/// Users' text with control characters and invalid UTF-8 escaped, so that it stays text.
std::string printable(std::string_view text);

}  // namespace tensorblame
