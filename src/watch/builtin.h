// The rules that are checked without being asked for.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "tensorblame/rule.h"

namespace tensorblame {

struct BuiltinRule {
  std::string_view name;
  std::string_view statistics;  ///< Those that a hit reports, separated by spaces.

  /// Empty if the tensor is fine. Nothing that a healthy run can hold is an error.
  std::optional<Severity> (*test)(const Observation&);
};

std::span<const BuiltinRule> builtin_rules();

/// Whether a tensor's infinities look like a mask or a sentinel. With no data flow to go by, this
/// is a guess from its values, role and name.
bool is_inf_by_design(const Observation& tensor);

/// Spots a total that rises on every step.
class GrowthDetector {
 public:
  /// Returns a hit once the total has risen on several steps in a row, and not again until it
  /// stops.
  std::optional<Hit> add(std::int64_t step, std::int64_t bytes);

 private:
  std::int64_t first_bytes_ = 0;
  std::int64_t last_bytes_ = -1;
  int rises_ = 0;
};

/// A hit of a built-in rule that is about more than one tensor's values.
Hit make_issue(std::string_view rule, Severity severity, const Observation& where,
               std::string message);

}  // namespace tensorblame
