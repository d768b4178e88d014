#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "tensorblame/view.h"

namespace tensorblame {

/// A non-empty view's elements as rows, with as few axes as will describe them.
class Layout {
 public:
  enum class Order : std::uint8_t {
    row_major,
    /// The fastest to read. A broadcast element appears once, and stands for `repeats()`.
    memory,
  };

  Layout(const View& view, Order order);

  std::int64_t size() const { return size_; }
  std::int64_t repeats() const { return repeats_; }
  std::int64_t row_length() const { return axes_[0].extent; }
  std::int64_t row_stride() const { return axes_[0].stride; }
  bool rows_are_dense() const { return axes_[0].stride == itemsize(dtype_) && !byte_swapped_; }
  /// Whether neighbouring rows share cache lines, so that several are best gathered at once.
  bool is_transposed() const {
    return rank_ > 1 && axes_[1].stride == itemsize(dtype_) && std::abs(axes_[0].stride) > 64;
  }

  /// Copies `count` elements from position `first`, side by side and in native byte order.
  void gather(std::int64_t first, std::int64_t count, std::byte* target) const;

  /// Calls `visit(address, length)` for each piece of a row among those elements.
  template <class Visit>
  void for_each_row(std::int64_t first, std::int64_t count, Visit visit) const {
    std::array<std::int64_t, most_axes> index;
    std::int64_t offset = 0;
    for (std::size_t axis = 0; axis < rank_; ++axis) {
      index[axis] = first % axes_[axis].extent;
      first /= axes_[axis].extent;
      offset += index[axis] * axes_[axis].stride;
    }
    while (count > 0) {
      const std::int64_t length = std::min(count, row_length() - index[0]);
      visit(origin_ + offset, length);
      count -= length;
      offset -= index[0] * axes_[0].stride;
      index[0] = 0;
      for (std::size_t axis = 1; axis < rank_; ++axis) {
        offset += axes_[axis].stride;
        if (++index[axis] < axes_[axis].extent) break;
        offset -= axes_[axis].extent * axes_[axis].stride;
        index[axis] = 0;
      }
    }
  }

  /// Calls `visit(address, length)` for runs of those elements that lie side by side and in native
  /// byte order: the rows themselves where they do, and else copies.
  template <class Visit>
  void for_each_run(std::int64_t first, std::int64_t count, Visit visit) const {
    constexpr std::int64_t shortest_row_worth_a_call = 512;
    if (rows_are_dense() && row_length() >= std::min(count, shortest_row_worth_a_call))
      return for_each_row(first, count, visit);
    alignas(64) std::array<std::byte, 16384> packed;
    const auto capacity = static_cast<std::int64_t>(packed.size()) / itemsize(dtype_);
    for (std::int64_t done = 0; done < count; done += capacity) {
      const std::int64_t batch = std::min(capacity, count - done);
      gather(first + done, batch, packed.data());
      visit(packed.data(), batch);
    }
  }

 private:
  struct Axis {
    std::int64_t extent;
    std::int64_t stride;
  };
  /// Axes of extent 1 are dropped, and 63 others would overflow the element count.
  static constexpr std::size_t most_axes = 63;

  void merge_adjacent_axes();

  const std::byte* origin_;
  DType dtype_;
  bool byte_swapped_;
  std::int64_t size_ = 1;
  std::int64_t repeats_ = 1;
  std::size_t rank_ = 0;
  std::array<Axis, most_axes> axes_;  ///< Innermost first.
};

/// The same elements with the axes ordered by stride, and those that only repeat them left out.
View in_memory_order(const View& view);

}  // namespace tensorblame
