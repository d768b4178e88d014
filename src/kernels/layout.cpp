#include "kernels/layout.h"

#include <cstring>
#include <tuple>

#include "kernels/decode.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

template <std::size_t Size>
void gather_row(const std::byte* __restrict source, std::int64_t stride, std::int64_t length,
                std::byte* __restrict target) {
  if (stride == Size && length >= 8) {
    std::memcpy(target, source, length * Size);
    return;
  }
  const auto copy = [&](auto step) {
#pragma GCC unroll 4
    for (std::int64_t i = 0; i < length; ++i)
      std::memcpy(target + i * Size, source + i * step, Size);
  };
  // Interleaved pairs are common, and a constant step lets the loop vectorise.
  stride == 2 * Size ? copy(std::integral_constant<std::int64_t, 2 * Size>()) : copy(stride);
}

/// Collects whole rows that start one element apart, to read each cache line once for all of them.
template <std::size_t Size>
class Strip {
 public:
  Strip(std::int64_t stride, std::int64_t length) : stride_(stride), length_(length) {}

  void add(const std::byte* row, std::byte* target) {
    if (rows_ == most_rows || (rows_ > 0 && row != source_ + rows_ * Size)) copy();
    if (rows_++ == 0) std::tie(source_, target_) = std::pair(row, target);
  }

  void copy() {
    for (std::int64_t first = 0; first < length_ && rows_ > 0; first += tile) {
      const std::int64_t width = std::min(tile, length_ - first);
      // Through a tile, since strides of a power of two leave no room for the lines in the cache.
      std::array<std::array<std::byte, most_rows * Size>, tile> columns;
      for (std::int64_t i = 0; i < width; ++i) {
        const std::byte* column = source_ + (first + i) * stride_;
        rows_ == most_rows ? std::memcpy(columns[i].data(), column, most_rows * Size)
                           : std::memcpy(columns[i].data(), column, rows_ * Size);
      }
      for (std::int64_t row = 0; row < rows_; ++row)
        gather_row<Size>(&columns[0][row * Size], most_rows * Size, width,
                         target_ + (row * length_ + first) * Size);
    }
    rows_ = 0;
  }

 private:
  static constexpr std::int64_t most_rows = 64 / Size;
  static constexpr std::int64_t tile = 128;

  std::int64_t stride_;
  std::int64_t length_;
  std::int64_t rows_ = 0;
  const std::byte* source_ = nullptr;
  std::byte* target_ = nullptr;
};

}  // namespace

View in_memory_order(const View& view) {
  if (view.size() == 0 || view.is_dense()) return view;
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (std::size_t axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] != 1 && view.strides[axis] != 0)
      axes.emplace_back(view.strides[axis], view.shape[axis]);
  }
  std::ranges::sort(axes, std::greater());
  View ordered = view;
  ordered.shape = ordered.strides = {};
  for (const auto& [stride, extent] : axes) {
    ordered.shape.push_back(extent);
    ordered.strides.push_back(stride);
  }
  return ordered;
}

Layout::Layout(const View& view, Order order)
    : origin_(view.bytes()), dtype_(view.dtype), byte_swapped_(view.byte_swapped) {
  if (!view.device.is_cpu())
    throw Error("this needs the tensor on the CPU, and it is on " + view.device.str());
  for (std::size_t i = view.rank(); i-- > 0;) {
    Axis axis{view.shape[i], view.strides[i]};
    if (axis.extent == 1) continue;
    if (order == Order::memory && axis.stride == 0) {
      repeats_ *= axis.extent;
      continue;
    }
    if (order == Order::memory && axis.stride < 0) {
      origin_ += (axis.extent - 1) * axis.stride;
      axis.stride = -axis.stride;
    }
    size_ *= axis.extent;
    axes_.at(rank_++) = axis;
  }
  if (rank_ == 0) axes_[rank_++] = {1, itemsize(dtype_)};
  if (order == Order::memory) {
    std::ranges::sort(axes_.begin(), axes_.begin() + rank_, {}, &Axis::stride);
  }
  merge_adjacent_axes();
}

void Layout::merge_adjacent_axes() {
  std::size_t last = 0;
  for (std::size_t axis = 1; axis < rank_; ++axis) {
    if (axes_[axis].stride == axes_[last].extent * axes_[last].stride) {
      axes_[last].extent *= axes_[axis].extent;
    } else {
      axes_[++last] = axes_[axis];
    }
  }
  rank_ = last + 1;
}

void Layout::gather(std::int64_t first, std::int64_t count, std::byte* target) const {
  const auto gather_rows = [&]<std::size_t Size>() {
    std::byte* next = target;
    Strip<Size> strip(row_stride(), row_length());
    const bool takes_strips = is_transposed() && count >= 2 * row_length();
    for_each_row(first, count, [&](const std::byte* row, std::int64_t length) {
      takes_strips&& length == row_length() ? strip.add(row, next)
                                            : gather_row<Size>(row, row_stride(), length, next);
      next += length * Size;
    });
    strip.copy();
  };
  switch (itemsize(dtype_)) {
    case 1: gather_rows.operator()<1>(); break;
    case 2: gather_rows.operator()<2>(); break;
    case 4: gather_rows.operator()<4>(); break;
    case 8: gather_rows.operator()<8>(); break;
    default: gather_rows.operator()<16>(); break;
  }
  if (byte_swapped_) swap_bytes(target, count, dtype_);
}

}  // namespace tensorblame
