#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "tensorblame/view.h"

namespace tensorblame {

/// What one pass over a tensor yields.
///
/// Counts are exact and partition the elements. -0.0 is zero; a subnormal is not. The other
/// statistics cover the finite elements, and are NaN when there is none. `mean`, `abs_mean` and
/// `std` are within 1e-6 of a float64 two-pass result, relative to the data's scale.
///
/// A complex element is NaN if either part is, +Inf if either part is infinite, and otherwise
/// counts as its modulus.
struct Summary {
  static constexpr double none = std::numeric_limits<double>::quiet_NaN();

  std::int64_t count = 0;
  std::int64_t nan = 0;
  std::int64_t pos_inf = 0;
  std::int64_t neg_inf = 0;
  std::int64_t zero = 0;
  std::int64_t negative = 0;    ///< Finite and below zero.
  std::int64_t first_bad = -1;  ///< Row-major position of the first NaN or Inf, or -1.
  double min = none;
  double max = none;
  double abs_min = none;
  double mean = none;
  double abs_mean = none;
  double std = none;  ///< With divisor n.

  /// The summary of one number.
  static Summary of(double value);

  std::int64_t non_finite() const { return nan + pos_inf + neg_inf; }
  std::int64_t finite() const { return count - non_finite(); }
  std::int64_t positive() const { return finite() - zero - negative; }
  double abs_max() const { return -min > max || std::isnan(min) ? std::abs(min) : std::abs(max); }
  double norm() const { return std::sqrt(static_cast<double>(finite())) * std::hypot(mean, std); }

  /// Becomes the summary of these elements followed by those of `next`.
  void append(const Summary& next);
};

/// The threads that a pass over a large tensor may use. The result never depends on them.
struct Threads {
  /// Calls `work(context)` on up to `count` threads and returns when all of them have.
  using Pool = void (*)(void (*work)(void*), void* context, unsigned count);

  unsigned count = 0;   ///< 0 for as many as the process may run on.
  Pool pool = nullptr;  ///< The program's own pool. Without one, threads are started for the call.
};

/// Reads each element once. It copies nothing, and allocates only to start threads.
Summary summarize(const View& view, Threads threads = {});

}  // namespace tensorblame
