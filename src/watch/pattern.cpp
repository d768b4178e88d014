#include "watch/pattern.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <array>
#include <utility>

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

/// The length of the escape, bracket expression, bounds or plain character that starts the text.
std::size_t token_length(std::string_view text) {
  std::size_t last = 0;
  if (text[0] == '\\') last = 1;
  if (text[0] == '{') last = text.find('}');
  if (text[0] == '[') {
    // A bracket that comes first is a member, and so is the one that ends a class like [:digit:].
    last = text.find(']', text.starts_with("[^") ? 3 : 2);
    for (std::size_t at = text.find("[:", 1); at < last; at = text.find("[:", at + 1))
      last = text.find(']', last + 1);
  }
  return std::min(last, text.size() - 1) + 1;
}

/// How many copies of its operand a repetition such as "+" or "{2,5}" is written out as.
double copies_for(std::string_view repetition) {
  if (repetition[0] != '{') return repetition == "+" ? 2 : 1;
  double most = 1;
  for (const std::string_view bound : split(repetition.substr(1), ','))
    most = std::max(most, std::strtod(std::string(bound).c_str(), nullptr));
  return repetition.ends_with(",}") ? most + 1 : most;
}

/// regcomp writes each repetition out, so nested ones multiply, while those in a row only add up.
/// This is the length that the expression then has.
double expanded_length(std::string_view regex) {
  struct Group {
    double earlier = 0;
    double latest = 0;  ///< The part that a repetition would apply to.
  };
  std::vector<Group> open(1);
  const auto append = [&](double length) {
    open.back().earlier += std::exchange(open.back().latest, length);
  };
  const auto close = [&] {
    const Group inner = open.back();
    open.pop_back();
    append(1 + inner.earlier + inner.latest);
  };
  while (!regex.empty()) {
    const std::string_view token = regex.substr(0, token_length(regex));
    regex.remove_prefix(token.size());
    if (token == "(") {
      open.emplace_back();
    } else if (token == ")" && open.size() > 1) {
      close();
    } else if (token[0] == '{' || is_one_of(token, "+ * ?")) {
      open.back().latest = std::max(open.back().latest, 1.0) * copies_for(token);
    } else {
      append(1);
    }
  }
  while (open.size() > 1) close();
  return open.back().earlier + open.back().latest;
}

}  // namespace

Pattern::Pattern(std::string_view text)
    : text_(text), is_regex_(text.size() > 2 && text.starts_with('/') && text.ends_with('/')) {
  if (!is_regex_) return;
  const std::string posix = to_posix(text.substr(1, text.size() - 2));
  constexpr std::size_t longest = 4096;
  if (posix.size() > longest || expanded_length(posix) > longest) {
    throw Error(fmt::format("{:.80} has over {} characters once its repetitions are written out",
                            text, longest));
  }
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
