// Watch rules, and what they find. docs/watch-rules.md has the grammar.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tensorblame/place.h"
#include "tensorblame/summary.h"

namespace tensorblame {

enum class Severity : std::uint8_t { info, warning, error, critical };

std::string_view name(Severity severity);
Severity severity_named(std::string_view name);

/// Why a rule could not be checked, as bits. The first five have MindSpore's values.
enum Unchecked : std::uint8_t {
  all_nan = 1,  ///< With `all_inf`: no element is finite, so the statistic does not exist.
  all_inf = 2,
  no_previous_step = 4,
  too_large_to_keep = 8,
  no_values = 32,  ///< The source has only a summary, which does not settle it.
  shape_changed = 64,
};

std::string describe_unchecked(unsigned error);

/// One tensor at one moment, as a rule sees it.
struct Observation {
  std::string_view name;
  DType dtype;
  const Dims& shape;
  const Summary& summary;
  const View* values = nullptr;  ///< Null if only the summary is known.
  Role role = Role::activation;
  std::int64_t step = 0;
  std::string_view op;
  std::string_view file;
  std::uint32_t line = 0;
  double update_ratio = Summary::none;  ///< If the source has measured it.
};

using RuleId = std::uint32_t;

struct Measurement {
  std::string statistic;
  double value = 0;
};

/// A rule that held, or that could not be checked.
struct Hit {
  std::string rule;    ///< A built-in rule's name, or the rule's text with its thresholds.
  RuleId rule_id = 0;  ///< 0 for a built-in rule.
  Severity severity = Severity::warning;
  std::string tensor;
  std::string op;
  std::string file;
  std::uint32_t line = 0;
  std::int64_t step = 0;
  std::int64_t rank = -1;  ///< Of the process, for a stored source that has several.
  std::int64_t time = 0;   ///< Nanoseconds since 1970.
  std::vector<Measurement> actual;
  std::string message;  ///< What is wrong, where the numbers do not say it.
  unsigned error = 0;   ///< `Unchecked` bits. If any is set, the rule neither held nor failed.

  /// "warning: fc1 at step 3: abs_max > 10 (abs_max = 12.5), at model.cpp:40".
  std::string str() const;
};

class Pattern;
struct Condition;

/// A name pattern and a condition.
class Rule {
 public:
  /// "[SEVERITY:] [PATTERN if] CONDITION". A mistake is thrown, with a caret under it.
  static Rule parse(std::string_view text);

  /// One rule on each line that is not blank or a # comment.
  static std::vector<Rule> parse_file(const std::filesystem::path& path);

  /// `pattern` is a glob, or a regular expression between slashes. The predicate must not call the
  /// debugger that runs it.
  Rule(std::string_view pattern, std::string_view description,
       std::function<bool(const Observation&)> predicate, Severity severity = Severity::warning);

  const std::string& text() const { return text_; }
  Severity severity() const { return severity_; }
  bool matches(const std::string& tensor) const;
  const Condition& condition() const { return *condition_; }

 private:
  Rule() = default;

  std::string text_;
  Severity severity_ = Severity::warning;
  std::shared_ptr<const Pattern> pattern_;  ///< Null for every tensor.
  std::shared_ptr<const Condition> condition_;
};

}  // namespace tensorblame
