#include "tensorblame/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "kernels/cpu/difference.h"
#include "kernels/cuda/backend.h"
#include "kernels/cuda/device.h"
#include "kernels/parallel.h"
#include "tensor/words.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

/// It holds every 64-bit integer, and the square of every double.
using Wide = long double;
using Sums = PairSums<Wide>;

constexpr std::int64_t block = cpu::RunReader::capacity;
constexpr double infinity = std::numeric_limits<double>::infinity();

/// Positions are those of blocks, until `locate` looks inside the two that matter.
struct Tally {
  Sums sums;
  std::int64_t first_different = -1;
  std::int64_t worst = -1;

  template <class Number>
  void append(const PairSums<Number>& next, std::int64_t different, std::int64_t worst_next) {
    if (first_different < 0) first_different = different;
    if (sums.mismatched == 0 && (next.mismatched > 0 || next.max_abs > sums.max_abs))
      worst = worst_next;
    sums.add(next);
  }
};

std::optional<FloatFormat> coarser_steps(DType a, DType b) {
  if (!is_float(a) && !is_float(b)) return std::nullopt;
  if (!is_float(a) || !is_float(b)) return float_format(is_float(a) ? a : b);
  return std::min(float_format(a), float_format(b), [](FloatFormat x, FloatFormat y) {
    return std::pair(x.mantissa_bits, y.least_normal) < std::pair(y.mantissa_bits, x.least_normal);
  });
}

bool needs_doubles(DType dtype) { return itemsize(dtype) >= 4 && dtype != DType::float32; }

bool is_long_integer(DType dtype) { return dtype == DType::int64 || dtype == DType::uint64; }

bool may_have_rounded(const PairSums<double>& sums, const View& reference, const View& candidate) {
  return sums.reference_squares + sums.candidate_squares >= 0x1p106 &&
         (is_long_integer(reference.dtype) || is_long_integer(candidate.dtype));
}

class Comparer {
 public:
  Comparer(const View& reference, const View& candidate, Tolerance tolerance)
      : views_{&reference, &candidate},
        wide_(needs_doubles(reference.dtype) || needs_doubles(candidate.dtype)),
        reference_(reference, wide_),
        candidate_(candidate, wide_),
        settings_{tolerance, coarser_steps(reference.dtype, candidate.dtype)} {}

  Tally tally(std::int64_t first, std::int64_t count) {
    Tally tally;
    reference_.expect(first, count);
    candidate_.expect(first, count);
    for (const std::int64_t end = first + count; first < end; first += block) {
      const std::int64_t length = std::min(block, end - first);
      const auto append = [&](const auto& sums) {
        tally.append(sums, sums.max_abs > 0 || sums.mismatched > 0 ? first : -1, first);
      };
      const auto sums = cpu::compare_block(reference_.read(first, length),
                                           candidate_.read(first, length), length, settings_);
      sums && !may_have_rounded(*sums, *views_[0], *views_[1]) ? append(*sums)
                                                               : append(sum_slowly(first, length));
    }
    return tally;
  }

  /// The position and size of the first, or else the largest, difference in a block.
  std::pair<std::int64_t, double> locate(std::int64_t first, bool largest) {
    std::pair<std::int64_t, double> found{-1, 0};
    const std::int64_t count = std::min(block, views_[0]->size() - first);
    const auto consider = [&](std::int64_t position, auto left, auto right) {
      const auto distance = static_cast<double>(distance_between(left, right));
      if (distance > found.second) found = {position, distance};
      return largest || found.first < 0;
    };
    if (is_long_integer(views_[0]->dtype) || is_long_integer(views_[1]->dtype)) {
      for_each_exactly(first, count, consider);
      return found;
    }
    const cpu::Run left = reference_.read(first, count);
    const cpu::Run right = candidate_.read(first, count);
    std::array<std::array<double, 256>, 2> values;
    for (std::int64_t done = 0; done < count; done += 256) {
      const std::int64_t batch = std::min<std::int64_t>(256, count - done);
      decode_run(left.data + done * itemsize(left.dtype), left.dtype, batch, values[0].data());
      decode_run(right.data + done * itemsize(right.dtype), right.dtype, batch, values[1].data());
      for (std::int64_t i = 0; i < batch; ++i) {
        if (std::abs(values[0][i] - values[1][i]) <= found.second) continue;
        if (!consider(first + done + i, values[0][i], values[1][i])) return found;
      }
    }
    return found;
  }

 private:
  static Wide exact_element(const View& view, std::int64_t position) {
    const std::byte* address = view.address(unravel(position, view.shape));
    if (!is_long_integer(view.dtype)) return read_element(view, address);
    auto bits = load_unaligned<std::uint64_t>(address);
    if (view.byte_swapped) bits = std::byteswap(bits);
    return view.dtype == DType::int64 ? Wide(static_cast<std::int64_t>(bits)) : Wide(bits);
  }

  void for_each_exactly(std::int64_t first, std::int64_t count, auto visit) const {
    for (std::int64_t i = first; i < first + count; ++i) {
      if (!visit(i, exact_element(*views_[0], i), exact_element(*views_[1], i))) return;
    }
  }

  Sums sum_slowly(std::int64_t first, std::int64_t count) {
    Sums sums;
    if (!wide_) {
      // Doubles have room for the square of any float, such as a mask of the lowest one.
      cpu::RunReader left(*views_[0], true);
      cpu::RunReader right(*views_[1], true);
      if (const auto widened = cpu::compare_block(left.read(first, count), right.read(first, count),
                                                  count, settings_)) {
        sums.add(*widened);
        return sums;
      }
    }
    for_each_exactly(first, count, [&](std::int64_t /*position*/, Wide left, Wide right) {
      sums.add(sums_of_pair(left, right, settings_.tolerance, settings_.steps));
      return true;
    });
    return sums;
  }

  std::array<const View*, 2> views_;
  bool wide_;
  cpu::RunReader reference_;
  cpu::RunReader candidate_;
  cpu::CompareSettings settings_;
};

View as_parts(View view) {
  view.dtype = complex_part(view.dtype);
  view.shape.push_back(2);
  view.strides.push_back(itemsize(view.dtype));
  return view;
}

Difference conclude(const Sums& sums, std::int64_t count) {
  Difference result{.count = count, .outside = sums.outside, .mismatched = sums.mismatched};
  const Wide norms = std::sqrt(sums.reference_squares) * std::sqrt(sums.candidate_squares);
  if (sums.squares > 0) {
    const Wide dot = (sums.reference_squares + sums.candidate_squares - sums.squares) / 2;
    result.cosine = norms > 0 ? static_cast<double>(std::clamp<Wide>(dot / norms, -1, 1)) : 0;
    result.rel_error = sums.reference_squares > 0
                           ? static_cast<double>(std::sqrt(sums.squares / sums.reference_squares))
                           : infinity;
  }
  result.mean_abs = static_cast<double>(sums.abs / count);
  result.max_ulp = static_cast<double>(sums.max_ulp);
  if (sums.mismatched > 0) result.mean_abs = result.rel_error = result.max_ulp = infinity;
  return result;
}

/// Empty for the views and the values that the kernel's doubles cannot do justice to.
std::optional<Difference> compare_on_device(const View& reference, const View& candidate,
                                            Tolerance tolerance) {
  const auto left = cuda::Plan::in_row_major_order(reference);
  const auto right = cuda::Plan::in_row_major_order(candidate);
  if (reference.device != candidate.device || !left || !right) return std::nullopt;
  if (candidate.stream != reference.stream) cuda::backend().wait(cuda::Stream::of(candidate));
  const cuda::PairTally tally = cuda::backend().tally(
      cuda::PairPlan{*left, *right, tolerance, coarser_steps(reference.dtype, candidate.dtype)},
      cuda::Stream::of(reference));
  const auto is_faint = [](double magnitude) { return magnitude > 0 && magnitude < 0x1p-480; };
  const PairSums<double>& sums = tally.sums;
  if (!std::isfinite(sums.squares + sums.reference_squares + sums.candidate_squares) ||
      is_faint(sums.max_abs) || is_faint(tally.largest) ||
      may_have_rounded(sums, reference, candidate))
    return std::nullopt;
  Sums wide;
  wide.add(sums);
  Difference result = conclude(wide, reference.size());
  if (tally.worst > 0)
    std::tie(result.first, result.max_abs_at, result.max_abs) =
        std::tie(tally.first, tally.worst_at, tally.worst);
  return result;
}

}  // namespace

Difference compare(const View& reference, const View& candidate, Tolerance tolerance,
                   Threads threads) {
  if (reference.shape != candidate.shape) {
    throw Error(fmt::format("cannot compare shape {} with shape {}", format_shape(reference.shape),
                            format_shape(candidate.shape)));
  }
  if (is_complex(reference.dtype) != is_complex(candidate.dtype)) {
    throw Error(
        fmt::format("cannot compare {} with {}", name(reference.dtype), name(candidate.dtype)));
  }
  if (!(tolerance.rtol >= 0 && tolerance.atol >= 0)) throw Error("a tolerance must be at least 0");
  const std::int64_t size = reference.size();
  if (size == 0) return {};
  if (is_complex(reference.dtype)) {
    Difference parts = compare(as_parts(reference), as_parts(candidate), tolerance, threads);
    parts.first >>= 1;
    parts.max_abs_at >>= 1;
    return parts;
  }

  const IeeeScope ieee;
  if (!reference.device.is_cpu() || !candidate.device.is_cpu()) {
    if (const auto result = compare_on_device(reference, candidate, tolerance)) return *result;
    const auto copy_of = [](const View& view) {
      return view.device.is_cpu() ? std::nullopt : std::make_optional<cuda::HostCopy>(view);
    };
    const auto left = copy_of(reference);
    const auto right = copy_of(candidate);
    return compare(left ? left->view : reference, right ? right->view : candidate, tolerance,
                   threads);
  }
  Comparer comparer(reference, candidate, tolerance);
  Tally total;
  if (size <= Parts::granule) {
    total = comparer.tally(0, size);
  } else {
    const Parts parts(size);
    std::array<Tally, Parts::most> tallies;
    const std::int64_t bytes = size * (itemsize(reference.dtype) + itemsize(candidate.dtype));
    parallel_for(threads, bytes, parts.count(), [&](std::int64_t part) {
      tallies[part] =
          Comparer(reference, candidate, tolerance).tally(parts.first(part), parts.length(part));
    });
    for (const Tally& next : tallies) total.append(next.sums, next.first_different, next.worst);
  }

  Difference result = conclude(total.sums, size);
  if (total.worst < 0) return result;
  result.first = comparer.locate(total.first_different, false).first;
  std::tie(result.max_abs_at, result.max_abs) = comparer.locate(total.worst, true);
  return result;
}

}  // namespace tensorblame
