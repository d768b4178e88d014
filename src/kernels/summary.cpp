#include "tensorblame/summary.h"

namespace tensorblame {
namespace {

/// Chan's update, on deviations instead of their squares, which overflow near float64's limits.
void merge_moments(Summary& a, const Summary& b) {
  const double share = 1 / static_cast<double>(a.finite() + b.finite());
  const double weight_a = static_cast<double>(a.finite()) * share;
  const double weight_b = static_cast<double>(b.finite()) * share;
  const double half_gap = b.mean / 2 - a.mean / 2;
  a.mean = a.mean + weight_b * half_gap + weight_b * half_gap;
  a.abs_mean += weight_b * (b.abs_mean - a.abs_mean);
  const double unit = std::max({a.std, b.std, std::abs(half_gap)});
  if (unit == 0) return;
  const auto square = [unit](double deviation) { return (deviation / unit) * (deviation / unit); };
  const double variance = weight_a * square(a.std) + weight_b * square(b.std) +
                          4 * weight_a * weight_b * square(half_gap);
  a.std = std::min(unit * std::sqrt(variance), a.abs_max());
}

}  // namespace

Summary Summary::of(double value) {
  Summary summary{.count = 1};
  if (std::isfinite(value)) {
    summary.zero = value == 0 ? 1 : 0;
    summary.negative = value < 0 ? 1 : 0;
    summary.min = summary.max = summary.mean = value;
    summary.abs_min = summary.abs_mean = std::abs(value);
    summary.std = 0;
  } else {
    (std::isnan(value) ? summary.nan : value > 0 ? summary.pos_inf : summary.neg_inf) = 1;
    summary.first_bad = 0;
  }
  return summary;
}

void Summary::append(const Summary& next) {
  if (finite() == 0) {
    min = next.min;
    max = next.max;
    abs_min = next.abs_min;
    mean = next.mean;
    abs_mean = next.abs_mean;
    std = next.std;
  } else if (next.finite() > 0) {
    min = std::min(min, next.min);
    max = std::max(max, next.max);
    abs_min = std::min(abs_min, next.abs_min);
    merge_moments(*this, next);
  }
  if (first_bad < 0 && next.first_bad >= 0) first_bad = count + next.first_bad;
  count += next.count;
  nan += next.nan;
  pos_inf += next.pos_inf;
  neg_inf += next.neg_inf;
  zero += next.zero;
  negative += next.negative;
}

}  // namespace tensorblame
