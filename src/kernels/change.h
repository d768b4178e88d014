#pragma once

#include "tensorblame/view.h"

namespace tensorblame {

/// How a tensor differs from its earlier self, over the elements that are finite in both.
struct Change {
  double mean_abs_change = 0;
  double mean_abs_before = 0;
  std::int64_t outside_tolerance = 0;  ///< A NaN or Inf that came or went counts too.

  double update_ratio(double epsilon) const {
    return mean_abs_change / (mean_abs_before + epsilon);
  }
};

inline constexpr double default_update_epsilon = 1e-9;

/// The views have the same size. An element is within tolerance of `atol + rtol * |before|`.
Change measure_change(const View& before, const View& after, double rtol = 0, double atol = 0);

}  // namespace tensorblame
