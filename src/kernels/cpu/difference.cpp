// The one-pass comparison of two blocks of adjacent elements.
#include "kernels/cpu/difference.h"

#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "kernels/cpu/target.h"

// Highway includes this file again for each target, so the order of these includes matters.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/difference.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorblame::cpu::HWY_NAMESPACE {
namespace {

constexpr std::size_t prefetch_bytes = 2048;

template <class Number>
class PairReader {
  using Tag = hn::ScalableTag<Number>;
  using Vector = hn::Vec<Tag>;
  using Limits = std::numeric_limits<Number>;
  static constexpr Tag tag{};
  static constexpr hn::RebindToSigned<Tag> signed_tag{};
  static constexpr hn::RebindToUnsigned<Tag> unsigned_tag{};
  using Signed = hn::Vec<decltype(signed_tag)>;

 public:
  HWY_INLINE PairReader(Tolerance tolerance, FloatFormat steps)
      : rtol_(hn::Set(tag, static_cast<Number>(tolerance.rtol))),
        atol_(hn::Set(tag, static_cast<Number>(tolerance.atol))),
        least_normal_(hn::Set(tag, static_cast<Number>(steps.least_normal))),
        abs_(hn::Zero(tag)),
        squares_(abs_),
        left_squares_(abs_),
        right_squares_(abs_),
        max_abs_(abs_),
        max_steps_(hn::Zero(unsigned_tag)),
        step_(1.0 / static_cast<double>(1ULL << (Limits::digits - 1 - steps.mantissa_bits))) {}

  /// Without `Masks`, a NaN or Inf spoils the sums, which is how the caller learns of it.
  template <bool Masks, bool ShortRange>
  HWY_INLINE void add(Vector left, Vector right) {
    if constexpr (Masks) {
      const auto finite = hn::And(hn::IsFinite(left), hn::IsFinite(right));
      const auto agrees = hn::Or(hn::Eq(left, right), hn::And(hn::IsNaN(left), hn::IsNaN(right)));
      mismatched_ += hn::CountTrue(tag, hn::Not(hn::Or(finite, agrees)));
      saw_non_finite_ |= !hn::AllTrue(tag, finite);
      left = hn::IfThenElseZero(finite, left);
      right = hn::IfThenElseZero(finite, right);
    }
    const Vector distance = hn::AbsDiff(left, right);
    abs_ = hn::Add(abs_, distance);
    max_abs_ = hn::Max(max_abs_, distance);
    squares_ = hn::MulAdd(distance, distance, squares_);
    left_squares_ = hn::MulAdd(left, left, left_squares_);
    right_squares_ = hn::MulAdd(right, right, right_squares_);
    outside_ += hn::CountTrue(tag, hn::Gt(distance, hn::MulAdd(hn::Abs(left), rtol_, atol_)));

    const Signed left_rank = rank_of_magnitude<ShortRange>(left);
    const Signed right_rank = rank_of_magnitude<ShortRange>(right);
    const auto same_sign =
        hn::RebindMask(signed_tag, hn::Not(hn::IsNegative(hn::Xor(left, right))));
    const Signed steps = hn::IfThenElse(same_sign, hn::Abs(hn::Sub(left_rank, right_rank)),
                                        hn::Add(left_rank, right_rank));
    max_steps_ = hn::Max(max_steps_, hn::BitCast(unsigned_tag, steps));
  }

  bool saw_non_finite() const { return saw_non_finite_; }

  HWY_INLINE PairSums<double> finish() const {
    return {hn::ReduceSum(tag, abs_),
            hn::ReduceSum(tag, squares_),
            hn::ReduceSum(tag, left_squares_),
            hn::ReduceSum(tag, right_squares_),
            hn::ReduceMax(tag, max_abs_),
            static_cast<double>(hn::ReduceMax(unsigned_tag, max_steps_)) * step_,
            static_cast<std::int64_t>(outside_ + mismatched_),
            static_cast<std::int64_t>(mismatched_)};
  }

 private:
  /// Magnitudes order as their bits do. A format with a shorter range has even steps below its
  /// least normal number, which adding that number to the magnitude reproduces.
  template <bool ShortRange>
  HWY_INLINE Signed rank_of_magnitude(Vector x) const {
    const Vector magnitude = hn::Abs(x);
    if constexpr (!ShortRange) return hn::BitCast(signed_tag, magnitude);
    return hn::Sub(hn::BitCast(signed_tag, hn::Add(magnitude, hn::Max(magnitude, least_normal_))),
                   hn::BitCast(signed_tag, least_normal_));
  }

  Vector rtol_, atol_, least_normal_, abs_, squares_, left_squares_, right_squares_, max_abs_;
  hn::Vec<decltype(unsigned_tag)> max_steps_;
  double step_;
  std::size_t outside_ = 0, mismatched_ = 0;
  bool saw_non_finite_ = false;
};

template <class Left, class Right, bool Masks, bool ShortRange>
HWY_NOINLINE PairSums<double> read_pairs(const std::byte* left, const std::byte* right,
                                         std::size_t count, CompareSettings& settings) {
  PairReader<typename Left::Number> reader(settings.tolerance,
                                           settings.steps.value_or(FloatFormat{0, 1}));
  for (; count >= Left::count; count -= Left::count, left += Left::bytes, right += Right::bytes) {
    __builtin_prefetch(left + prefetch_bytes);
    __builtin_prefetch(right + prefetch_bytes);
    reader.template add<Masks, ShortRange>(Left::load(left), Right::load(right));
  }
  if (count > 0) {
    reader.template add<Masks, ShortRange>(Left::load_first(left, count),
                                           Right::load_first(right, count));
  }
  settings.expects_non_finite = reader.saw_non_finite();
  return reader.finish();
}

/// Whether the left side is zero in all the finite pairs, which are the ones that were summed.
template <class Left, class Right>
HWY_INLINE bool is_all_zero(const std::byte* left, const std::byte* right, std::size_t count) {
  constexpr typename Left::Tag tag;
  for (std::size_t done = 0; done < count; done += Left::count) {
    const std::size_t lanes = count - done < Left::count ? count - done : Left::count;
    const auto x = Left::load_first(std::exchange(left, left + Left::bytes), lanes);
    const auto y = Right::load_first(std::exchange(right, right + Right::bytes), lanes);
    const auto finite = hn::And(hn::IsFinite(x), hn::IsFinite(y));
    if (!hn::AllFalse(tag, hn::And(finite, hn::Ne(x, hn::Zero(tag))))) return false;
  }
  return true;
}

template <class LeftStored, class RightStored>
std::optional<PairSums<double>> compare_typed(const std::byte* left, const std::byte* right,
                                              std::size_t count, CompareSettings& settings) {
  using Left = Lanes<LeftStored>;
  using Right = Lanes<RightStored>;
  using Limits = std::numeric_limits<typename Left::Number>;
  const bool is_short = settings.steps && settings.steps->least_normal > Limits::min();
  const auto total = [](const PairSums<double>& sums) {
    return sums.squares + sums.reference_squares + sums.candidate_squares;
  };

  PairSums<double> sums;
  const bool masks = settings.expects_non_finite;
  if (!masks) {
    sums = is_short ? read_pairs<Left, Right, false, true>(left, right, count, settings)
                    : read_pairs<Left, Right, false, false>(left, right, count, settings);
  }
  if (masks || !std::isfinite(total(sums))) {
    sums = is_short ? read_pairs<Left, Right, true, true>(left, right, count, settings)
                    : read_pairs<Left, Right, true, false>(left, right, count, settings);
  }
  constexpr double faint = Limits::min() * 0x1p40;
  const bool underflowed =
      (sums.max_abs > 0 && sums.squares < faint) ||
      (sums.reference_squares < faint && !is_all_zero<Left, Right>(left, right, count));
  if (underflowed || !std::isfinite(total(sums))) return std::nullopt;
  if (!settings.steps) sums.max_ulp = sums.max_abs;
  return sums;
}

}  // namespace

std::optional<PairSums<double>> compare_block(Run reference, Run candidate, std::size_t count,
                                              CompareSettings& settings) {
  if (reference.dtype == DType::float64)
    return compare_typed<double, double>(reference.data, candidate.data, count, settings);
  return with_float_lanes(reference.dtype, [&]<class Left>() {
    return with_float_lanes(candidate.dtype, [&]<class Right>() {
      return compare_typed<Left, Right>(reference.data, candidate.data, count, settings);
    });
  });
}

}  // namespace tensorblame::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorblame::cpu {

std::optional<PairSums<double>> compare_block(Run reference, Run candidate, std::size_t count,
                                              CompareSettings& settings) {
  return TENSORBLAME_DISPATCH(compare_block)(reference, candidate, count, settings);
}

}  // namespace tensorblame::cpu
#endif
