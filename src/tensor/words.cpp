#include "tensor/words.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

namespace tensorblame {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

bool is_one_of(std::string_view word, std::string_view words) {
  if (word.empty()) return false;
  for (std::size_t at = words.find(word); at != std::string_view::npos;
       at = words.find(word, at + 1)) {
    const std::size_t end = at + word.size();
    if ((at == 0 || words[at - 1] == ' ') && (end == words.size() || words[end] == ' '))
      return true;
  }
  return false;
}

std::string to_lower(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view blank = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blank), text.size()));
  return text.substr(0, text.find_last_not_of(blank) + 1);
}

std::string_view closest_word(std::string_view word, std::span<const std::string_view> candidates) {
  std::string_view closest;
  std::size_t best = std::min<std::size_t>(word.size() / 3 + 2, word.size());
  for (const std::string_view candidate : candidates) {
    if (const std::size_t distance = edit_distance(word, candidate); distance < best) {
      closest = candidate;
      best = distance;
    }
  }
  return closest;
}

std::string format_number(double value) {
  if (std::isfinite(value)) return fmt::format("{:.6g}", value);
  return std::isnan(value) ? "NaN" : value > 0 ? "+Inf" : "-Inf";
}

std::string format_shape(const Dims& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::optional<DType> parse_dtype(std::string_view text) {
  const std::string word = to_lower(text);
  if (const auto exact = dtype_named(word)) return exact;
  if (word == "half") return DType::float16;
  if (word == "float") return DType::float32;
  if (word == "double") return DType::float64;
  using Prefix = std::pair<std::string_view, std::string_view>;
  for (const auto& [brief, full] :
       {Prefix{"fp", "float"}, Prefix{"f", "float"}, Prefix{"bf", "bfloat"}, Prefix{"i", "int"},
        Prefix{"u", "uint"}, Prefix{"c", "complex"}}) {
    if (word.starts_with(brief)) return dtype_named(std::string(full) + word.substr(brief.size()));
  }
  return std::nullopt;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (const auto part : std::views::split(text, separator))
    parts.emplace_back(part.begin(), part.end());
  return parts;
}

std::string printable(std::string_view text) {
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~'; };
  if (std::ranges::all_of(text, is_plain)) return std::string(text);
  const std::string quoted = fmt::format("{:?}", text);
  std::string shown;
  for (std::size_t i = 1; i + 1 < quoted.size(); ++i) {
    if (quoted[i] == '\\' && (quoted[i + 1] == '"' || quoted[i + 1] == '\\')) ++i;
    shown += quoted[i];
  }
  return shown;
}

}  // namespace tensorblame
