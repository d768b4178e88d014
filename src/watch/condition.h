#pragma once

#include <functional>
#include <variant>
#include <vector>

#include "tensorblame/tensor.h"
#include "watch/statistics.h"

namespace tensorblame {

/// A parsed condition. Presets have been expanded into these parts.
struct Condition {
  struct Threshold {
    const Statistic* statistic;
    Arguments arguments;
    Comparison comparison;
    double limit;
  };
  struct AllOf {
    std::vector<Condition> parts;
  };
  struct AnyOf {
    std::vector<Condition> parts;
  };
  struct Not {
    std::vector<Condition> parts;  ///< Exactly one.
  };
  using Predicate = std::function<bool(const Observation&)>;

  std::variant<Threshold, AllOf, AnyOf, Not, Predicate> form;
};

/// True, false, or unknown with `error` set. One false part settles an `and` whatever the others
/// are.
struct Truth {
  bool holds = false;
  unsigned error = 0;
};

struct MeasuredStatistic {
  std::string_view name;
  double value;
};

/// Adds each statistic that it looks at to `measured`.
Truth evaluate(const Condition& condition, const Observation& tensor, const Previous& previous,
               std::vector<MeasuredStatistic>& measured);

Statistic::Needs needs_of(const Condition& condition);

}  // namespace tensorblame
