#include "kernels/cuda/tally.h"

namespace tensorblame::cuda {

Summary summary_of(const Tally& tally, std::int64_t repeats) {
  Summary summary;
  const double largest = std::max(-tally.min, tally.max);
  for (const Magnitude magnitude : {tiny, ordinary, huge}) {
    const auto [count, sum, squares, abs] = tally.moments[magnitude];
    if (count == 0) continue;
    const double scale = scale_of(magnitude);
    const double offset = sum / count;
    const double spread =
        tally.min == tally.max ? 0 : std::sqrt(std::max(squares / count - offset * offset, 0.0));
    summary.append(
        {.count = static_cast<std::int64_t>(count),
         .min = tally.min,
         .max = tally.max,
         .abs_min = tally.abs_min,
         .mean = std::clamp((tally.shift(magnitude) + offset) / scale, tally.min, tally.max),
         .abs_mean = std::min(abs / count / scale, largest),
         .std = std::min(spread / scale, largest)});
  }
  summary.count = (summary.count + tally.nan + tally.pos_inf + tally.neg_inf) * repeats;
  summary.nan = tally.nan * repeats;
  summary.pos_inf = tally.pos_inf * repeats;
  summary.neg_inf = tally.neg_inf * repeats;
  summary.zero = tally.zero * repeats;
  summary.negative = tally.negative * repeats;
  summary.first_bad = summary.non_finite() > 0 ? tally.first_bad : -1;
  return summary;
}

}  // namespace tensorblame::cuda
