#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "kernels/cpu/runs.h"
#include "kernels/pair_sums.h"

namespace tensorblame::cpu {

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
