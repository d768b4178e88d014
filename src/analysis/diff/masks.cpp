#include "analysis/diff/masks.h"

#include <algorithm>
#include <cmath>

#include "analysis/diff/arrays.h"
#include "kernels/sketch.h"

namespace tensorblame {
namespace {

/// How far the scores that were added to a mask may have moved it, as a share of it.
constexpr double score_room = 0.1;
/// A mask is at least this many times as large as any element that it leaves alone.
constexpr double least_gap = 8;
/// A mask that is no round number covers this share of its tensor. Outliers are far rarer.
constexpr double least_share = 0.01;
/// With no other element to stand out from, a mask is round to within bfloat16's rounding.
constexpr double rounding_room = 0.004;

bool is_lowest(double value) {
  constexpr double lowest_float16 = -65504;
  constexpr double two_steps = 64;
  return value <= -largest_sketched || std::abs(value - lowest_float16) <= two_steps;
}

bool is_near(double value, double level, double room) {
  return std::abs(value - level) <= room * std::abs(level);
}

bool is_round(double value, double room) {
  return value <= mildest_mask &&
         is_near(value, -std::pow(10.0, std::round(std::log10(-value))), room);
}

/// The highest element that is masked, or -Inf if none is but the lowest numbers.
template <class Number>
double mask_level(std::span<const Number> values) {
  constexpr double none = -std::numeric_limits<double>::infinity();
  double level = none;
  double others = none;  // The largest magnitude among them.
  for (const double value : values) {
    if (value <= mildest_mask) level = std::max(level, value);
    if (value > mildest_mask && std::isfinite(value)) others = std::max(others, std::abs(value));
  }
  if (others == none) return is_round(level, rounding_room) ? level : none;
  if (-level < least_gap * others) return none;
  const auto flat = std::ranges::count_if(
      values, [&](double value) { return is_near(value, level, score_room); });
  const bool is_flat =
      flat > 1 && static_cast<double>(flat) >= least_share * static_cast<double>(values.size());
  return is_flat || is_round(level, score_room) ? level : none;
}

template <class Number>
void clear_masks(const Tensor& reference, const Tensor& candidate, double tolerance) {
  const double reference_level = mask_level(elements<const Number>(reference));
  const double candidate_level = mask_level(elements<const Number>(candidate));
  for (std::int64_t i = 0; i < reference.size(); ++i) {
    Number& a = elements<Number>(reference)[i];
    Number& b = elements<Number>(candidate)[i];
    if (!(a <= mildest_mask && b <= mildest_mask)) continue;
    const bool are_masks =
        is_lowest(a) || is_lowest(b) || (a <= reference_level && b <= candidate_level);
    const bool agree =
        tolerance == any_masks_agree || a == b || (std::isfinite(a) && is_near(b, a, tolerance));
    if (are_masks && agree) a = b = 0;
  }
}

bool may_be_masked(const Tensor& tensor) {
  if (!is_float(tensor.dtype())) return false;
  const Summary values = summarize(tensor.view());
  return values.neg_inf > 0 || values.min <= mildest_mask;
}

View flat(const Tensor& tensor) { return {tensor.view().data, tensor.dtype(), {tensor.size()}}; }

}  // namespace

bool is_usual_mask(double value) { return is_lowest(value) || is_round(value, score_room); }

bool has_finite_mask(const Summary& values) {
  if (!(values.min <= mildest_mask)) return false;
  if (is_lowest(values.min)) return true;
  if (values.max <= mildest_mask) return is_round(values.max, rounding_room);
  // If the large elements are all equal, their squares add up to their sum times any one of them.
  const double mean_square = values.mean * values.mean + values.std * values.std;
  const bool is_flat = values.abs_mean >= least_share * -values.min &&
                       is_near(mean_square, values.abs_mean * -values.min, score_room);
  // Where a causal mask and a mask for padding meet, the lowest element is twice either.
  return -values.min >= least_gap * std::abs(values.max) &&
         (is_flat || is_round(values.min, score_room) || is_round(values.min / 2, score_room));
}

bool has_mask(const Summary& values) { return values.neg_inf > 0 || has_finite_mask(values); }

std::pair<Tensor, Tensor> without_masks(const Tensor& reference, const Tensor& candidate,
                                        double tolerance) {
  if (!may_be_masked(reference) || !may_be_masked(candidate)) return {reference, candidate};
  const bool is_wide = reference.dtype() == DType::float64 || candidate.dtype() == DType::float64;
  const DType dtype = is_wide ? DType::float64 : DType::float32;
  const Tensor left = converted(reference, dtype).clone();
  const Tensor right = converted(candidate, dtype).clone();
  is_wide ? clear_masks<double>(left, right, tolerance)
          : clear_masks<float>(left, right, tolerance);
  return {left, right};
}

Difference compare_unmasked(const Tensor& reference, const Tensor& candidate, double tolerance) {
  const Difference plain = compare(flat(reference), flat(candidate));
  if (plain.first < 0) return plain;
  const auto [left, right] = without_masks(reference, candidate, tolerance);
  if (left.view().data == reference.view().data) return plain;
  const Difference unmasked = compare(flat(left), flat(right));
  // A stored mask that was only rounded is still not the same number.
  return unmasked.first < 0 && tolerance != any_masks_agree ? plain : unmasked;
}

}  // namespace tensorblame
