// What one GPU thread does for `compare` and for a sketch.
#pragma once

#include "kernels/cuda/plan.h"
#include "kernels/pair_sums.h"
#include "kernels/sketch.h"

namespace tensorblame::cuda {

TENSORBLAME_SHARED inline double element_of(const Plan& plan, std::int64_t index) {
  return with_decoder(plan.dtype,
                      [&](auto decode) -> double { return plan.element(decode, index); });
}

/// Both plans are in row-major order.
struct PairPlan {
  Plan reference;
  Plan candidate;
  Tolerance tolerance;
  std::optional<FloatFormat> steps;
};

struct PairTally {
  PairSums<double> sums;
  double largest = 0;  ///< Of the reference's finite magnitudes.
  double worst = 0;
  std::int64_t worst_at = INT64_MAX;
  std::int64_t first = INT64_MAX;

  TENSORBLAME_SHARED void add(const PairTally& next) {
    sums.add(next.sums);
    largest = std::max(largest, next.largest);
    first = std::min(first, next.first);
    if (next.worst < worst || (next.worst == worst && next.worst_at > worst_at)) return;
    worst = next.worst;
    worst_at = next.worst_at;
  }
};

TENSORBLAME_SHARED inline PairTally share_of(const PairPlan& plan, Worker worker) {
  PairTally tally;
  for (std::int64_t i = worker.index; i < plan.reference.size; i += worker.count) {
    const double left = element_of(plan.reference, i);
    const double right = element_of(plan.candidate, i);
    const double distance = distance_between(left, right);
    const std::int64_t position = distance > 0 ? i : INT64_MAX;
    tally.add({sums_of_pair(left, right, plan.tolerance, plan.steps),
               std::isfinite(left) ? std::abs(left) : 0, distance, position, position});
  }
  return tally;
}

inline constexpr int bucket_count = std::tuple_size_v<Sketch>;

/// The thread's part of bucket `worker.index % 64`. The plan is in row-major order.
TENSORBLAME_SHARED inline double bucket_share_of(const Plan& plan, Worker worker) {
  const std::int64_t bucket = worker.index % bucket_count;
  double sum = 0;
  for (std::int64_t run = worker.index / bucket_count; run * bucket_count < plan.size;
       run += worker.count / bucket_count) {
    const std::uint64_t signs = signs_of_run(run);
    const std::int64_t index =
        run * bucket_count + (bucket + rotation_of_run(signs)) % bucket_count;
    const auto x = static_cast<float>(index < plan.size ? element_of(plan, index) : 0);
    if (std::abs(x) < largest_sketched) sum += (signs >> bucket & 1) != 0 ? -x : x;
  }
  return sum;
}

}  // namespace tensorblame::cuda
