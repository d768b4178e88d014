#pragma once

#include "kernels/search.h"

namespace tensorblame::cpu {

/// The kinds among `count` adjacent elements, in this machine's byte order.
Kinds kinds_in_run(const std::byte* data, std::int64_t count, DType dtype);

}  // namespace tensorblame::cpu
