#pragma once

#include <array>
#include <optional>

#include "kernels/host_device.h"
#include "tensorblame/view.h"

namespace tensorblame::cuda {

/// How a kernel goes through a non-empty view. It is plain data, and is passed as an argument.
struct Plan {
  static constexpr int most_axes = 6;

  struct Axis {
    std::int64_t extent;
    std::int64_t stride;           ///< In bytes.
    std::int64_t position_stride;  ///< In row-major positions of the view.
  };
  struct Location {
    std::int64_t offset;
    std::int64_t position;
  };

  const std::byte* origin;
  std::int64_t size;     ///< A broadcast element counts once in memory order.
  std::int64_t repeats;  ///< How many elements each one stands for.
  std::int64_t first_position;
  std::array<Axis, most_axes> axes;  ///< Innermost first.
  int rank;
  DType dtype;
  bool is_dense;  ///< The elements lie side by side, in the plan's order.

  /// Empty for a view that the kernels do not take: misaligned, byte-swapped, or with too many
  /// axes.
  static std::optional<Plan> in_memory_order(const View& view);
  static std::optional<Plan> in_row_major_order(const View& view);

  TENSORBLAME_SHARED Location locate(std::int64_t index) const {
    Location at{0, first_position};
    for (int axis = 0; axis < rank; ++axis) {
      const std::int64_t rest = axis + 1 < rank ? index / axes[axis].extent : 0;
      const std::int64_t entry = index - rest * axes[axis].extent;
      at.offset += entry * axes[axis].stride;
      at.position += entry * axes[axis].position_stride;
      index = rest;
    }
    return at;
  }

  template <class Decoder>
  TENSORBLAME_SHARED auto element(Decoder decode, std::int64_t index) const {
    // Knowing the alignment, the GPU reads the element in one load, and not byte by byte.
    const std::byte* address = origin + (is_dense ? index * Decoder::size : locate(index).offset);
    return decode(static_cast<const std::byte*>(
        __builtin_assume_aligned(address, Decoder::size < 8 ? Decoder::size : 8)));
  }
};

/// One of the threads that share a plan.
struct Worker {
  std::int64_t index;
  std::int64_t count;
};

inline constexpr int threads_per_block = 256;
inline constexpr int most_blocks = 1024;

/// It depends on the size alone, so that every GPU adds in the same order.
constexpr int blocks_for(const Plan& plan) {
  const std::int64_t per_block = plan.is_dense ? (32 << 10) / itemsize(plan.dtype) : 2048;
  return static_cast<int>(
      std::min<std::int64_t>((plan.size + per_block - 1) / per_block, most_blocks));
}

}  // namespace tensorblame::cuda
