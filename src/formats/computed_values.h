// Values that are worked out from a file's bytes as they are asked for, a piece at a time.
#pragma once

#include <functional>

#include "source/source.h"

namespace tensorblame {

/// Writes `count` elements side by side, from the row-major position `first`. Several threads may
/// call it at once, and it must not throw.
using Fill = std::function<void(std::int64_t first, std::int64_t count, std::byte* target)>;

/// `after_pass`, if given, is called each time that all the elements have been gone through.
std::shared_ptr<const Values> computed_values(DType dtype, Dims shape, Fill fill,
                                              std::function<void()> after_pass = {});

/// Zeros to fill in. Throws if the tensor is over the limit on what is decoded at once.
Tensor tensor_to_fill(DType dtype, const Dims& shape);

}  // namespace tensorblame
