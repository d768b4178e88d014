#include "tensorblame/view.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "tensorblame/error.h"

namespace tensorblame {
namespace {

[[noreturn]] void reject(const Dims& shape, std::string_view why) {
  throw Error(fmt::format("shape [{}] {}", fmt::join(shape, ", "), why));
}

}  // namespace

std::int64_t element_count(const Dims& shape) {
  std::int64_t count = 1;
  bool overflowed = false;
  bool empty = false;
  for (const std::int64_t extent : shape) {
    if (extent < 0) reject(shape, "has a negative extent");
    empty |= extent == 0;
    overflowed |= __builtin_mul_overflow(count, extent, &count);
  }
  if (overflowed && !empty) reject(shape, "has more than 2^63 elements");
  return count;
}

Dims unravel(std::int64_t position, const Dims& shape) {
  Dims index = shape;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] <= 0) reject(shape, "has no elements");
    index[axis] = position % shape[axis];
    position /= shape[axis];
  }
  return index;
}

View::View(const void* data, DType dtype, Dims shape)
    : data(data), dtype(dtype), shape(std::move(shape)) {
  strides.resize(rank());
  std::int64_t stride = itemsize(dtype);
  for (std::size_t axis = rank(); axis-- > 0;) {
    strides[axis] = stride;
    if (__builtin_mul_overflow(stride, this->shape[axis], &stride)) {
      reject(this->shape, "takes more than 2^63 bytes");
    }
  }
}

bool View::is_dense() const {
  std::int64_t expected = itemsize(dtype);
  for (std::size_t axis = rank(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

const std::byte* View::address(const Dims& index) const {
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < rank(); ++axis) offset += index[axis] * strides[axis];
  return bytes() + offset;
}

View View::narrow(std::size_t axis, std::int64_t start, std::int64_t length) const {
  if (axis >= rank() || start < 0 || length < 0 || length > shape[axis] - start) {
    reject(shape, fmt::format("has no {} entries from {} on axis {}", length, start, axis));
  }
  View part = *this;
  part.data = bytes() + start * strides[axis];
  part.shape[axis] = length;
  return part;
}

}  // namespace tensorblame
