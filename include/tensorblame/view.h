#pragma once

#include <cstddef>
#include <cstdint>
#include <ranges>

#include "tensorblame/device.h"
#include "tensorblame/dims.h"
#include "tensorblame/dtype.h"

namespace tensorblame {

/// The number of elements of a shape. Throws if an extent is negative or the product overflows.
std::int64_t element_count(const Dims& shape);

/// The index along each axis of the element at a row-major position.
Dims unravel(std::int64_t position, const Dims& shape);

/// Someone else's tensor, described and not copied. The memory must outlive the view.
struct View {
  const void* data = nullptr;  ///< The element at index 0 on every axis. It need not be aligned.
  DType dtype = DType::float32;
  bool byte_swapped = false;  ///< Stored in the opposite byte order to this machine's.
  Dims shape;                 ///< Empty for a scalar.
  Dims strides;               ///< In bytes. They may be negative or zero.
  Device device;
  void* stream = nullptr;  ///< On a GPU, the `cudaStream_t` on which its values are ready.

  View() = default;

  /// A dense, row-major tensor.
  View(const void* data, DType dtype, Dims shape);

  template <class T>
  View(const T* data, Dims shape) : View(data, dtype_of<T>(), std::move(shape)) {}

  /// A vector, array or span as a tensor of rank 1.
  template <std::ranges::contiguous_range Values>
  View(const Values& values)  // NOLINT(google-explicit-constructor)
      : View(std::ranges::data(values), {std::ranges::ssize(values)}) {}

  std::size_t rank() const { return shape.size(); }
  std::int64_t size() const { return element_count(shape); }
  const std::byte* bytes() const { return static_cast<const std::byte*>(data); }

  /// Whether the elements lie in row-major order with no gaps.
  bool is_dense() const;

  const std::byte* address(const Dims& index) const;

  /// `length` entries of one axis, from `start`.
  View narrow(std::size_t axis, std::int64_t start, std::int64_t length) const;
};

}  // namespace tensorblame
