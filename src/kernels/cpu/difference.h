#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "kernels/cpu/runs.h"
#include "kernels/decode.h"
#include "tensorblame/compare.h"

namespace tensorblame::cpu {

/// What a block of pairs adds to a `Difference`. The sums cover the finite pairs.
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
};

struct CompareSettings {
  Tolerance tolerance;
  std::optional<FloatFormat> steps;  ///< What ULPs are counted in. Integers have steps of 1.
  bool expects_non_finite = false;   ///< The last block had some.
};

/// Both runs are float64, or neither is. Empty if the squares leave the range that they are summed
/// in.
std::optional<PairSums<double>> compare_block(Run reference, Run candidate, std::size_t count,
                                              CompareSettings& settings);

}  // namespace tensorblame::cpu
