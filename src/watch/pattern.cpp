#include "watch/pattern.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <array>

#include "tensor/words.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

/// POSIX lacks \d, which everybody writes.
std::string to_posix(std::string_view regex) {
  std::string posix;
  bool in_brackets = false;
  for (std::size_t i = 0; i < regex.size(); ++i) {
    const std::string_view next = regex.substr(i, regex[i] == '\\' ? 2 : 1);
    if (next == "[" || next == "]") in_brackets = next == "[";
    posix += next != "\\d" ? next : in_brackets ? "0-9" : "[0-9]";
    i += next.size() - 1;
  }
  return posix;
}

/// regcomp writes each repetition out, so nested ones multiply. This bounds how many copies it
/// makes.
double copies_in(std::string_view regex) {
  double copies = 1;
  for (std::size_t i = 1; i < regex.size(); ++i) {
    if (regex[i] == '+' && std::string_view(")}+*?").find(regex[i - 1]) != regex.npos) copies *= 2;
    if (regex[i] != '{') continue;
    const std::string_view bounds = regex.substr(i + 1, regex.find('}', i) - i - 1);
    double most = 1;
    for (const std::string_view bound : split(bounds, ','))
      most = std::max(most, std::strtod(std::string(bound).c_str(), nullptr));
    copies *= most + 1;
  }
  return copies;
}

}  // namespace

Pattern::Pattern(std::string_view text)
    : text_(text), is_regex_(text.size() > 2 && text.starts_with('/') && text.ends_with('/')) {
  if (!is_regex_) return;
  const std::string posix = to_posix(text.substr(1, text.size() - 2));
  constexpr double most_copies = 1 << 16;
  if (posix.size() > 4096 || copies_in(posix) > most_copies)
    throw Error(fmt::format("{:.80} is too long, or its repetitions nest too deep", text));
  if (const int code = regcomp(&regex_, posix.c_str(), REG_EXTENDED | REG_NOSUB); code != 0) {
    std::array<char, 128> reason{};
    regerror(code, &regex_, reason.data(), reason.size());
    throw Error(fmt::format("{} is not a POSIX regular expression: {}", text, reason.data()));
  }
}

Pattern::~Pattern() {
  if (is_regex_) regfree(&regex_);
}

bool Pattern::matches(const std::string& name) const {
  if (is_regex_) return regexec(&regex_, name.c_str(), 0, nullptr, 0) == 0;
  // A name that has brackets in it must still match itself.
  return name == text_ || fnmatch(text_.c_str(), name.c_str(), 0) == 0;
}

}  // namespace tensorblame
