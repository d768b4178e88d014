#include "analysis/diff/arrays.h"

#include <cstring>

#include "kernels/convert.h"

namespace tensorblame {
namespace {

/// A strip at a time, so that each line of the target is written whole while it is in the cache.
void transpose_into(const std::byte* source, const View& target) {
  constexpr std::int64_t strip = 32;
  const std::int64_t rows = target.shape[0];
  const std::int64_t columns = target.shape[1];
  for (std::int64_t first = 0; first < rows; first += strip) {
    for (std::int64_t column = 0; column < columns; ++column) {
      std::byte* line = const_cast<std::byte*>(target.bytes()) + column * target.strides[1];
      for (std::int64_t row = first; row < std::min(first + strip, rows); ++row)
        std::memcpy(line + 4 * row, source + 4 * (row * columns + column), 4);
    }
  }
}

}  // namespace

Tensor dense(const Tensor& tensor) {
  const View& view = tensor.view();
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(view.data) % itemsize(view.dtype) == 0;
  return view.is_dense() && is_aligned && !view.byte_swapped ? tensor : Tensor::copy_of(view);
}

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result(dtype, tensor.shape());
  const std::byte* source = tensor.view().bytes();
  if (dtype == DType::float32) {
    decode_run(source, tensor.dtype(), tensor.size(), elements<float>(result).data());
  } else {
    std::byte* target = elements<std::byte>(result).data();
    for_each_value(tensor.view(), [&](double value) {
      write_element(dtype, value, std::exchange(target, target + itemsize(dtype)));
    });
  }
  return result;
}

Tensor scaled(const Tensor& tensor, double factor) {
  const Tensor result = converted(tensor, DType::float32).clone();
  for (float& value : elements<float>(result)) value = static_cast<float>(value * factor);
  return result;
}

void scatter(const std::byte* source, const View& target) {
  if (target.size() == 0) return;
  const std::int64_t item = itemsize(target.dtype);
  if (target.rank() == 2 && item == 4 && target.strides[0] == 4)
    return transpose_into(source, target);
  const Layout layout(target, Layout::Order::row_major);
  layout.for_each_row(0, target.size(), [&](const std::byte* row, std::int64_t length) {
    const std::int64_t run = layout.rows_are_dense() ? length : 1;
    for (std::int64_t i = 0; i < length; i += run)
      std::memcpy(const_cast<std::byte*>(row) + i * layout.row_stride(), source + i * item,
                  run * item);
    source += length * item;
  });
}

}  // namespace tensorblame
