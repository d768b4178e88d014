#pragma once

#include "kernels/cpu/runs.h"
#include "kernels/sketch.h"

namespace tensorblame::cpu {

using Buckets = std::array<double, std::tuple_size_v<Sketch>>;

/// Adds `count` elements, of which the first is at `position` in its tensor: a multiple of 64.
void add_to_buckets(Run run, std::int64_t position, std::int64_t count, Buckets& buckets);

}  // namespace tensorblame::cpu
