// What `compare` adds up, on the CPU and on the GPU.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include "kernels/decode.h"
#include "tensorblame/compare.h"

namespace tensorblame {

/// What some pairs add to a `Difference`. The sums cover the finite pairs.
template <class Number>
struct PairSums {
  Number abs = 0;
  Number squares = 0;
  Number reference_squares = 0;
  Number candidate_squares = 0;
  Number max_abs = 0;
  Number max_ulp = 0;
  std::int64_t outside = 0;
  std::int64_t mismatched = 0;

  template <class Other>
  TENSORBLAME_SHARED void add(const PairSums<Other>& next) {
    abs += next.abs;
    squares += next.squares;
    reference_squares += next.reference_squares;
    candidate_squares += next.candidate_squares;
    max_abs = std::max<Number>(max_abs, next.max_abs);
    max_ulp = std::max<Number>(max_ulp, next.max_ulp);
    outside += next.outside;
    mismatched += next.mismatched;
  }
};

/// Infinite for a mismatch.
template <class Number>
TENSORBLAME_SHARED Number distance_between(Number left, Number right) {
  if (left == right || (std::isnan(left) && std::isnan(right))) return 0;
  return std::isfinite(left) && std::isfinite(right) ? std::abs(left - right)
                                                     : std::numeric_limits<Number>::infinity();
}

/// How many of the format's steps lie between two finite numbers.
template <class Number>
TENSORBLAME_SHARED Number steps_between(FloatFormat format, Number left, Number right) {
  const int least = std::ilogb(format.least_normal);
  const auto exponent_of = [&](Number x) {
    return std::abs(x) < format.least_normal ? least : std::ilogb(x);
  };
  const int left_exponent = exponent_of(left);
  const int right_exponent = exponent_of(right);
  const Number left_part = std::scalbn(std::abs(left), -left_exponent);
  const Number right_part = std::scalbn(std::abs(right), -right_exponent);
  const Number binades = (left < 0) == (right < 0)
                             ? std::abs(left_exponent - right_exponent + (left_part - right_part))
                             : left_exponent + right_exponent - 2 * least + left_part + right_part;
  return std::scalbn(binades, format.mantissa_bits);
}

/// `steps` is what ULPs are counted in. Integers have none, and steps of 1.
template <class Number>
TENSORBLAME_SHARED PairSums<Number> sums_of_pair(Number left, Number right, Tolerance tolerance,
                                                 const std::optional<FloatFormat>& steps) {
  const Number distance = distance_between(left, right);
  if (!std::isfinite(left) || !std::isfinite(right))
    return {.outside = distance > 0 ? 1 : 0, .mismatched = distance > 0 ? 1 : 0};
  return {distance,
          distance * distance,
          left * left,
          right * right,
          distance,
          steps && distance > 0 ? steps_between(*steps, left, right) : distance,
          distance > tolerance.atol + tolerance.rtol * std::abs(left) ? 1 : 0};
}

}  // namespace tensorblame
