#include "watch/pattern.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <array>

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

}  // namespace

Pattern::Pattern(std::string_view text)
    : text_(text), is_regex_(text.size() > 2 && text.starts_with('/') && text.ends_with('/')) {
  if (!is_regex_) return;
  const std::string posix = to_posix(text.substr(1, text.size() - 2));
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
