// The numbers that a condition can ask about a tensor.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "tensorblame/rule.h"

namespace tensorblame {

/// What a trace keeps of a weight's update, where the weight was too large to copy.
struct SampledUpdate {
  double ratio = Summary::none;  ///< The update ratio of a fixed sample of the elements.
  double reach = 1;  ///< The share of the gradient that is not zero. An embedding's is small.
};

/// A tensor at the previous step.
struct Previous {
  const Summary* summary = nullptr;  ///< Null if there was none.
  const Dims* shape = nullptr;
  const View* values = nullptr;
  bool was_too_large = false;
  std::int64_t step = 0;
  SampledUpdate update;  ///< From then to now.
};

/// A statistic's value, or why it has none.
struct Measured {
  double value = Summary::none;  ///< NaN with no error if it does not apply, as to an empty tensor.
  unsigned error = 0;

  /// If the value is only an estimate, the true one lies between these. They are NaN otherwise.
  double low = Summary::none;
  double high = Summary::none;
};

using Arguments = std::array<double, 2>;

struct Parameter {
  std::string_view name;
  double fallback = Summary::none;  ///< NaN if it is required.
};

struct Statistic {
  enum class Needs : std::uint8_t { summary, values, previous_values };

  std::string_view name;
  std::string_view aliases;  ///< Separated by spaces.
  Measured (*measure)(const Observation&, const Previous&, const Arguments&);
  bool stands_alone = false;  ///< It is a condition by itself, which holds if it is not 0.
  Needs needs = Needs::summary;
  std::array<Parameter, 2> parameters{};
};

std::span<const Statistic> all_statistics();

/// Null if there is none of that name or alias.
const Statistic* find_statistic(std::string_view name);

/// How far the most extreme element lies from the others, in their standard deviations.
double outlier_score(const Summary& summary);

}  // namespace tensorblame
