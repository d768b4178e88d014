// A summary as one GPU thread makes it. It is all sums and extremes, so that merging is cheap, and
// a fixed order of merging gives the same bits on every run.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/cuda/plan.h"
#include "kernels/decode.h"
#include "tensorblame/summary.h"

namespace tensorblame::cuda {

/// Sums of `x * scale - shift`. They are kept apart for tiny, ordinary and huge magnitudes, whose
/// squares no one scale keeps in range. Only float64 has other than ordinary ones.
struct Moments {
  double count = 0, sum = 0, squares = 0, abs = 0;

  TENSORBLAME_SHARED void add(const Moments& next) {
    count += next.count;
    sum += next.sum;
    squares += next.squares;
    abs += next.abs;
  }
};

enum Magnitude : std::uint8_t { tiny, ordinary, huge };

TENSORBLAME_SHARED inline Magnitude magnitude_of(double x) {
  return std::abs(x) > 0x1p400 ? huge : x != 0 && std::abs(x) < 0x1p-400 ? tiny : ordinary;
}
constexpr double scale_of(Magnitude magnitude) {
  return magnitude == huge ? 0x1p-600 : magnitude == tiny ? 0x1p600 : 1;
}

struct Tally {
  static constexpr double infinity = std::numeric_limits<double>::infinity();

  std::int64_t nan = 0, pos_inf = 0, neg_inf = 0, zero = 0, negative = 0;
  std::int64_t first_bad = INT64_MAX;
  double min = infinity, max = -infinity, abs_min = infinity;
  double pivot = 0;  ///< One of the tensor's elements, the same in all its tallies.
  std::array<Moments, 3> moments{};

  /// Without it, a large mean would cancel the variance.
  TENSORBLAME_SHARED double shift(Magnitude magnitude) const {
    return magnitude_of(pivot) == magnitude ? pivot * scale_of(magnitude) : 0;
  }

  TENSORBLAME_SHARED void add(const Tally& next) {
    nan += next.nan;
    pos_inf += next.pos_inf;
    neg_inf += next.neg_inf;
    zero += next.zero;
    negative += next.negative;
    first_bad = std::min(first_bad, next.first_bad);
    min = std::min(min, next.min);
    max = std::max(max, next.max);
    abs_min = std::min(abs_min, next.abs_min);
    TENSORBLAME_UNROLL
    for (int i = 0; i < 3; ++i) moments[i].add(next.moments[i]);
  }

  /// `index` is the element's place in the plan. Bad elements come in order only in some plans.
  template <class Number>
  TENSORBLAME_SHARED void add_element(Number value, const Plan& plan, std::int64_t index) {
    const double x = value;
    if (!std::isfinite(x)) {
      nan += std::isnan(x) ? 1 : 0;
      pos_inf += x > 0 ? 1 : 0;
      neg_inf += x < 0 ? 1 : 0;
      first_bad = std::min(first_bad, plan.locate(index).position);
      return;
    }
    zero += x == 0 ? 1 : 0;
    negative += x < 0 ? 1 : 0;
    min = std::min(min, x);
    max = std::max(max, x);
    abs_min = std::min(abs_min, std::abs(x));
    TENSORBLAME_UNROLL
    for (int i = 0; i < 3; ++i) {  // Constant indices keep the tally in registers.
      const auto magnitude = static_cast<Magnitude>(i);
      if (magnitude != (sizeof(Number) == 4 ? ordinary : magnitude_of(x))) continue;
      const double deviation = x * scale_of(magnitude) - shift(magnitude);
      moments[i].add({1, deviation, deviation * deviation, std::abs(x) * scale_of(magnitude)});
    }
  }

  /// Sums a few elements in their own precision, about their own mean. Returns false, having added
  /// nothing, if any is not finite or their squares would leave the range.
  template <int Count, class Get>
  TENSORBLAME_SHARED bool add_plain(Get get) {
    using Number = decltype(get(0));
    Number low = get(0), high = low, least = std::abs(low), total = 0, total_abs = 0;
    int zeros = 0, negatives = 0;
    TENSORBLAME_UNROLL
    for (int i = 0; i < Count; ++i) {
      const Number x = get(i);
      low = std::fmin(low, x);
      high = std::fmax(high, x);
      least = std::fmin(least, std::abs(x));
      total += x;
      total_abs += std::abs(x);
      zeros += x == 0 ? 1 : 0;
      negatives += x < 0 ? 1 : 0;
    }
    constexpr auto headroom = static_cast<Number>(sizeof(Number) == 4 ? 0x1p50 : 0x1p390);
    if (!(total_abs < headroom) ||
        !(high - low > 1 / headroom || total_abs == 0 || (high == low && total_abs > 1 / headroom)))
      return false;

    const Number center = high == low ? low : total / Count;
    Number sum = 0, squares = 0;
    TENSORBLAME_UNROLL
    for (int i = 0; i < Count; ++i) {
      const Number deviation = get(i) - center;
      sum += deviation;
      squares += deviation * deviation;
    }
    const double gap = center - shift(ordinary);
    moments[ordinary].add(
        {Count, sum + Count * gap, squares + gap * (2.0 * sum + Count * gap), total_abs});
    zero += zeros;
    negative += negatives;
    min = std::min<double>(min, low);
    max = std::max<double>(max, high);
    abs_min = std::min<double>(abs_min, least);
    return true;
  }
};

/// The widest load that a thread can make.
struct alignas(16) [[gnu::may_alias]] Vector {
  std::array<std::uint32_t, 4> words;
};

/// An element of a vector that is in registers.
template <class Decoder>
TENSORBLAME_SHARED auto lane_of(const Vector& vector, Decoder decode, int lane) {
  if constexpr (Decoder::size >= 4) {
    return decode(reinterpret_cast<const std::byte*>(&vector.words[lane * Decoder::size / 4]));
  } else {
    const std::uint32_t word =
        vector.words[lane * Decoder::size / 4] >> (lane * Decoder::size % 4 * 8);
    return decode(reinterpret_cast<const std::byte*>(&word));
  }
}

/// One thread's share of a tensor. Neighbouring threads read neighbouring memory.
template <class Decoder>
TENSORBLAME_SHARED Tally tally_share(const Plan& plan, Decoder decode, Worker worker) {
  Tally tally;
  for (std::int64_t i = 0; i < 8 && i < plan.size; ++i) {
    const double x = plan.element(decode, i);
    if (!std::isfinite(x)) continue;
    tally.pivot = x;
    break;
  }

  constexpr int lanes = 16 / Decoder::size;
  constexpr int group = lanes > 8 ? 2 : 4;  // Loads in flight.
  const auto misalignment =
      static_cast<std::int64_t>(-reinterpret_cast<std::uintptr_t>(plan.origin) % 16);
  const bool has_vectors = plan.is_dense && misalignment % Decoder::size == 0;
  const std::int64_t head = has_vectors ? std::min(plan.size, misalignment / Decoder::size) : 0;
  const std::int64_t rows = has_vectors ? (plan.size - head) / lanes / group : 0;
  const auto* vectors = reinterpret_cast<const Vector*>(plan.origin + head * Decoder::size);
  for (std::int64_t row = worker.index; row < rows; row += worker.count) {
    std::array<Vector, group> loaded;
    TENSORBLAME_UNROLL
    for (int i = 0; i < group; ++i) loaded[i] = vectors[row + i * rows];
    if (tally.add_plain<group * lanes>(
            [&](int i) { return lane_of(loaded[i / lanes], decode, i % lanes); }))
      continue;
    TENSORBLAME_KEEP_ROLLED
    for (int i = 0; i < group * lanes; ++i) {  // From the cache this time.
      const std::int64_t index = head + (row + i / lanes * rows) * lanes + i % lanes;
      tally.add_element(plan.element(decode, index), plan, index);
    }
  }

  const std::int64_t in_vectors = rows * group * lanes;
  for (std::int64_t i = worker.index; i < plan.size - in_vectors; i += worker.count) {
    const std::int64_t index = i < head ? i : i + in_vectors;
    tally.add_element(plan.element(decode, index), plan, index);
  }
  return tally;
}

TENSORBLAME_SHARED inline Tally share_of(const Plan& plan, Worker worker) {
  return with_decoder(plan.dtype, [&](auto decode) { return tally_share(plan, decode, worker); });
}

/// On the host, once all the threads' tallies are added up.
Summary summary_of(const Tally& tally, std::int64_t repeats);

}  // namespace tensorblame::cuda
