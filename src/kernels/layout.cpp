#include "kernels/layout.h"

#include <cstring>

#include "kernels/decode.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

template <std::size_t Size>
void gather_row(const std::byte* source, std::int64_t stride, std::int64_t length,
                std::byte* target) {
  if (stride == Size && length >= 8) {
    std::memcpy(target, source, length * Size);
    return;
  }
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < length; ++i) {
    std::memcpy(target + i * Size, source + i * stride, Size);
  }
}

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
    for_each_row(first, count, [&](const std::byte* row, std::int64_t length) {
      gather_row<Size>(row, axes_[0].stride, length, next);
      next += length * Size;
    });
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
