// The one-pass summary of adjacent elements.
//
// A block of 256 vectors is summed on a guess: the last block's scale and shift, and no zero, NaN
// or Inf if it had none. The sums show whether the guess held. If not, the block is summed again
// while it is still in the first-level cache, so memory is read once whatever the data.
#include "kernels/cpu/scan.h"

#include <array>
#include <cmath>
#include <limits>

#include "kernels/cpu/target.h"
#include "kernels/decode.h"

// Highway includes this file again for each target, so the order of these includes matters.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/scan.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorblame::cpu::HWY_NAMESPACE {
namespace {

constexpr std::size_t vectors_per_block = 256;
// Sums are nested, which bounds their rounding error by about 24 half-ulps rather than 256.
constexpr std::size_t vectors_per_group = 32;
constexpr std::size_t prefetch_bytes = 4096;

/// The counts and extremes of a block, and its sums under the scan's scale and shift.
struct Block {
  Summary summary;
  double sum;
  double sum_squares;
  double sum_abs;
};

template <class L>
struct Sums {
  typename L::Vector sum, squares, abs;

  // Written out, because GCC compiles an implicit constructor for the baseline target.
  HWY_INLINE Sums() : sum(hn::Zero(typename L::Tag())), squares(sum), abs(sum) {}

  HWY_INLINE void add(const Sums& other) {
    sum = hn::Add(sum, other.sum);
    squares = hn::Add(squares, other.squares);
    abs = hn::Add(abs, other.abs);
  }
};

template <class L>
class BlockReader {
  using Number = typename L::Number;
  using Vector = typename L::Vector;
  using Mask = hn::Mask<typename L::Tag>;
  static constexpr typename L::Tag tag{};
  static constexpr hn::RebindToSigned<typename L::Tag> bits_tag{};
  static constexpr Number infinity = std::numeric_limits<Number>::infinity();

 public:
  HWY_INLINE explicit BlockReader(const Scan& scan)
      : scale_(hn::Set(tag, static_cast<Number>(scan.scale))),
        shift_(hn::Set(tag, static_cast<Number>(scan.shift))),
        min_(hn::Set(tag, infinity)),
        max_(hn::Set(tag, -infinity)),
        abs_min_(hn::BitCast(bits_tag, min_)),
        signs_(hn::Zero(bits_tag)),
        lookahead_(scan.is_large ? prefetch_bytes : 0) {}

  /// Below `Care::anything`, a NaN or Inf spoils the sums, which is how the caller learns of it.
  template <Care Level>
  HWY_INLINE Block read(const std::byte* data, std::size_t count) {
    Sums<L> total;
    std::size_t vectors = count / L::count;
    while (vectors >= 2) {
      const std::size_t pairs = std::min(vectors, vectors_per_group) / 2;
      Sums<L> even;
      Sums<L> odd;
      for (std::size_t i = 0; i < pairs; ++i, data += 2 * L::bytes) {
        __builtin_prefetch(data + lookahead_);
        if constexpr (L::bytes >= 64) __builtin_prefetch(data + lookahead_ + 64);
        add<Level>(L::load(data), even);
        add<Level>(L::load(data + L::bytes), odd);
      }
      even.add(odd);
      total.add(even);
      vectors -= 2 * pairs;
    }
    if (vectors == 1) {
      add<Level>(L::load(data), total);
      data += L::bytes;
    }
    if (const std::size_t rest = count % L::count; rest != 0) {
      add_lanes(L::load_first(data, rest), hn::FirstN(tag, rest), total);
      // The padding lanes are zeros, which a comparison with zero counted.
      zero_ -= L::count - rest;
    }
    return finish(total, count);
  }

 private:
  template <Care Level>
  HWY_INLINE void add(Vector x, Sums<L>& sums) {
    if constexpr (Level == Care::anything) return add_lanes(x, hn::SetMask(tag, true), sums);
    const Vector magnitude = hn::Abs(x);
    min_ = hn::Min(min_, x);
    max_ = hn::Max(max_, x);
    // Magnitudes order as their bits do, and the integer units are less busy here.
    abs_min_ = hn::Min(abs_min_, hn::BitCast(bits_tag, magnitude));
    if constexpr (Level == Care::plain) {
      const auto bits = hn::BitCast(hn::RebindToUnsigned<typename L::Tag>(), x);
      signs_ = hn::Add(signs_, hn::BitCast(bits_tag, hn::ShiftRight<8 * sizeof(Number) - 1>(bits)));
      // The scale is 1. Multiplying by it moves two sums off the units that find the extremes.
      sums.sum = hn::MulAdd(x, scale_, sums.sum);
      sums.squares = hn::MulAdd(x, x, sums.squares);
      sums.abs = hn::MulAdd(magnitude, scale_, sums.abs);
    } else {
      zero_ += hn::CountTrue(tag, hn::Eq(x, hn::Zero(tag)));
      negative_ += hn::CountTrue(tag, hn::Lt(x, hn::Zero(tag)));
      accumulate(hn::MulSub(x, scale_, shift_), magnitude, sums);
    }
  }

  HWY_INLINE void add_lanes(Vector x, Mask present, Sums<L>& sums) {
    const Vector magnitude = hn::Abs(x);
    const Mask finite = hn::Lt(magnitude, hn::Set(tag, infinity));
    const Mask kept = hn::And(finite, present);
    non_finite_ += L::count - hn::CountTrue(tag, finite);
    pos_inf_ += hn::CountTrue(tag, hn::Eq(x, hn::Set(tag, infinity)));
    neg_inf_ += hn::CountTrue(tag, hn::Eq(x, hn::Set(tag, -infinity)));
    min_ = hn::MaskedMinOr(min_, kept, min_, x);
    max_ = hn::MaskedMaxOr(max_, kept, max_, x);
    zero_ += hn::CountTrue(tag, hn::Eq(x, hn::Zero(tag)));
    negative_ += hn::CountTrue(tag, hn::MaskedLt(kept, x, hn::Zero(tag)));
    abs_min_ = hn::MaskedMinOr(abs_min_, hn::RebindMask(bits_tag, kept), abs_min_,
                               hn::BitCast(bits_tag, magnitude));
    accumulate(hn::IfThenElseZero(kept, hn::MulSub(x, scale_, shift_)),
               hn::IfThenElseZero(kept, magnitude), sums);
  }

  HWY_INLINE void accumulate(Vector deviation, Vector magnitude, Sums<L>& sums) {
    sums.sum = hn::Add(sums.sum, deviation);
    sums.squares = hn::MulAdd(deviation, deviation, sums.squares);
    sums.abs = hn::MulAdd(magnitude, scale_, sums.abs);
  }

  HWY_INLINE Block finish(const Sums<L>& sums, std::size_t count) const {
    const auto signed_count = [](std::size_t n) { return static_cast<std::int64_t>(n); };
    return {{.count = signed_count(count),
             .nan = signed_count(non_finite_ - pos_inf_ - neg_inf_),
             .pos_inf = signed_count(pos_inf_),
             .neg_inf = signed_count(neg_inf_),
             .zero = signed_count(zero_),
             .negative = signed_count(negative_) + hn::ReduceSum(bits_tag, signs_),
             .first_bad = non_finite_ > 0 ? 0 : -1,
             .min = hn::ReduceMin(tag, min_),
             .max = hn::ReduceMax(tag, max_),
             .abs_min = hn::ReduceMin(tag, hn::BitCast(tag, abs_min_))},
            hn::ReduceSum(tag, sums.sum),
            hn::ReduceSum(tag, sums.squares),
            hn::ReduceSum(tag, sums.abs)};
  }

  Vector scale_, shift_, min_, max_;
  hn::Vec<decltype(bits_tag)> abs_min_, signs_;
  std::size_t lookahead_;
  std::size_t non_finite_ = 0, pos_inf_ = 0, neg_inf_ = 0, zero_ = 0, negative_ = 0;
};

/// Turns a block's sums into moments, or corrects the scan's guess and returns false.
template <class Number>
HWY_INLINE bool settle(Block& block, Scan& scan, bool last_try) {
  using Limits = std::numeric_limits<Number>;
  Summary& summary = block.summary;
  if (summary.finite() == 0) {
    summary.min = summary.max = summary.abs_min = Summary::none;
    return true;
  }
  if (summary.min == summary.max) {
    summary.mean = summary.min;
    summary.abs_mean = summary.abs_min;
    summary.std = 0;
    return true;
  }

  constexpr double headroom = sizeof(Number) == 4 ? 0x1p50 : 0x1p480;
  const double low = summary.min * scan.scale;
  const double high = summary.max * scan.scale;
  if (std::max(-low, high) > headroom || !(high - low >= 1 / headroom)) {
    const int exponent = std::ilogb(summary.abs_max());
    scan.scale =
        std::ldexp(1.0, std::clamp(-exponent, Limits::min_exponent, -Limits::min_exponent));
    scan.shift = 0;
    return false;
  }

  const double share = 1 / static_cast<double>(summary.finite());
  const double offset = block.sum * share;
  const double mean_square = block.sum_squares * share;
  const double variance = mean_square - offset * offset;
  if (!(mean_square <= 5 * variance && std::isfinite(variance)) && !last_try) {
    const double mean = std::isfinite(offset) ? scan.shift + offset : 0;
    scan.shift = static_cast<Number>(std::clamp(mean, low, high));
    return false;
  }
  const double unscale = 1 / scan.scale;
  summary.mean = std::clamp((scan.shift + offset) * unscale, summary.min, summary.max);
  summary.abs_mean = std::min(block.sum_abs * share * unscale, summary.abs_max());
  summary.std = std::min(std::sqrt(std::max(variance, 0.0)) * unscale, summary.abs_max());
  return true;
}

template <class L>
HWY_INLINE Block read_block(const std::byte* data, std::size_t count, const Scan& scan) {
  BlockReader<L> reader(scan);
  switch (scan.care) {
    case Care::plain: return reader.template read<Care::plain>(data, count);
    case Care::finite: return reader.template read<Care::finite>(data, count);
    default: return reader.template read<Care::anything>(data, count);
  }
}

HWY_INLINE Care care_needed(const Block& block, const Scan& scan) {
  if (block.summary.non_finite() > 0 || !std::isfinite(block.sum_abs)) return Care::anything;
  const bool plain = block.summary.abs_min != 0 && scan.scale == 1 && scan.shift == 0;
  return plain ? Care::plain : Care::finite;
}

template <class L>
HWY_INLINE void scan_block(const std::byte* data, std::size_t count, Scan& scan) {
  // At worst: take more care twice, rescale, move a shift that was far off, and refine it twice.
  constexpr int most_tries = 7;
  for (int attempt = 1;; ++attempt) {
    Block block = read_block<L>(data, count, scan);
    const bool settled = care_needed(block, scan) <= scan.care &&
                         settle<typename L::Number>(block, scan, attempt >= most_tries);
    const Care needed = care_needed(block, scan);
    scan.care = settled ? needed : std::max(needed, scan.care);
    if (!settled) continue;
    if (scan.summary.count == 0) {
      scan.summary = block.summary;
    } else {
      scan.summary.append(block.summary);
    }
    return;
  }
}

template <class Stored>
HWY_NOINLINE void scan_floats(const std::byte* data, std::int64_t count, Scan& scan) {
  using L = Lanes<Stored>;
  for (auto left = static_cast<std::size_t>(count); left > 0;) {
    const std::size_t block = std::min(left, vectors_per_block * L::count);
    scan_block<L>(data, block, scan);
    data += block * sizeof(Stored);
    left -= block;
  }
}

/// Any other dtype is decoded a cacheful at a time.
template <class Decoder>
HWY_NOINLINE void scan_decoded(const std::byte* data, std::int64_t count, Decoder decode,
                               Scan& scan) {
  using Number = decltype(decode(data));
  constexpr std::int64_t capacity = 16384 / sizeof(Number);
  HWY_ALIGN std::array<Number, capacity> decoded;
  for (; count > 0; count -= capacity, data += capacity * Decoder::size) {
    const std::int64_t batch = std::min(count, capacity);
    for (std::int64_t i = 0; i < batch; ++i) decoded[i] = decode(data + i * Decoder::size);
    scan_floats<Number>(reinterpret_cast<const std::byte*>(decoded.data()), batch, scan);
  }
}

}  // namespace

void scan_run(const std::byte* data, std::int64_t count, DType dtype, Scan& scan) {
  switch (dtype) {
    case DType::float64: return scan_floats<double>(data, count, scan);
    case DType::float32: return scan_floats<float>(data, count, scan);
    case DType::float16: return scan_floats<hwy::float16_t>(data, count, scan);
    case DType::bfloat16: return scan_floats<hwy::bfloat16_t>(data, count, scan);
    default:
      return with_decoder(dtype, [&](auto decode) { scan_decoded(data, count, decode, scan); });
  }
}

}  // namespace tensorblame::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorblame::cpu {

void scan_run(const std::byte* data, std::int64_t count, DType dtype, Scan& scan) {
  TENSORBLAME_DISPATCH(scan_run)(data, count, dtype, scan);
}

}  // namespace tensorblame::cpu
#endif
