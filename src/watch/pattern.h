#pragma once

#include <regex.h>

#include <string>
#include <string_view>

namespace tensorblame {

/// A glob that must match a whole name, or a /regular expression/ that may match any part of it.
class Pattern {
 public:
  explicit Pattern(std::string_view text);
  ~Pattern();
  Pattern(const Pattern&) = delete;
  Pattern& operator=(const Pattern&) = delete;

  bool matches(const std::string& name) const;

 private:
  std::string text_;
  bool is_regex_;
  regex_t regex_{};
};

}  // namespace tensorblame
