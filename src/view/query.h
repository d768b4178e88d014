#pragma once

#include <map>
#include <optional>
#include <string>

#include "formats/input.h"
#include "report/json.h"

namespace tensorblame::view {

/// A question from the page. docs/viewer.md lists them.
struct Query {
  std::string topic;
  std::map<std::string, std::string, std::less<>> parameters;

  /// Empty if it was not given.
  std::string text(std::string_view name) const {
    const auto found = parameters.find(name);
    return found != parameters.end() ? found->second : "";
  }

  std::optional<std::int64_t> integer(std::string_view name) const {
    const std::string given(trim(text(name)));
    const auto value = parse_integer(given);
    if (!value && !given.empty())
      throw Error(fmt::format("{} must be a whole number, and is {}", name, given));
    return value;
  }
};

}  // namespace tensorblame::view
