#pragma once

#include <cstdint>

#include "tensorblame/summary.h"

namespace tensorblame {

/// An element is within tolerance if it is off by at most `atol + rtol * |reference|`.
struct Tolerance {
  double rtol = 1e-5;
  double atol = 1e-8;
};

/// How a candidate differs from a reference.
///
/// Equal infinities agree, as do two NaN and the two zeros. Any other pair with a NaN or Inf in it
/// is a mismatch, and makes every error infinite. Positions are row-major, or -1 for none. The two
/// parts of a complex element count as two numbers at one position.
struct Difference {
  std::int64_t count = 0;
  std::int64_t outside = 0;     ///< How many are beyond the tolerance, mismatches included.
  std::int64_t mismatched = 0;  ///< How many have a NaN or Inf on one side only.
  std::int64_t first = -1;      ///< The first that differs at all.
  std::int64_t max_abs_at = -1;
  double max_abs = 0;
  double mean_abs = 0;
  double rel_error = 0;  ///< The L2 norm of the difference over that of the reference.
  double cosine = 1;     ///< Of the finite pairs. It is 0 if just one side is all zeros.
  double max_ulp = 0;    ///< In steps of the coarser dtype.
};

/// Reads each element once. The views have one shape, and any dtypes and strides.
Difference compare(const View& reference, const View& candidate, Tolerance tolerance = {},
                   Threads threads = {});

}  // namespace tensorblame
