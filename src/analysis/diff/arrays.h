// Dense tensors, as the parts of a diff hand them to one another.
#pragma once

#include <span>

#include "tensorblame/tensor.h"

namespace tensorblame {

/// The same tensor if it is dense, aligned and in this machine's byte order, and else a copy.
Tensor dense(const Tensor& tensor);

/// A dense tensor in another dtype, or itself.
Tensor converted(const Tensor& tensor, DType dtype);

/// A dense tensor times a factor, as float32.
Tensor scaled(const Tensor& tensor, double factor);

/// The elements of a dense tensor. They may be written only if it is writable.
template <class Number>
std::span<Number> elements(const Tensor& tensor) {
  return {static_cast<Number*>(const_cast<void*>(tensor.view().data)),
          static_cast<std::size_t>(tensor.size())};
}

/// Copies side-by-side elements into a strided view of writable memory.
void scatter(const std::byte* source, const View& target);

}  // namespace tensorblame
