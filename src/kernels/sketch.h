#pragma once

#include <array>
#include <cstdint>

#include "tensorblame/summary.h"

namespace tensorblame {

/// 256 bytes whose L2 distance from another tensor's estimates that between the tensors.
///
/// Each run of 64 elements, in row-major order, is rotated and given signs at random, and added to
/// the buckets. Traces store sketches, so the choices are fixed: see docs/trace-format.md.
using Sketch = std::array<float, 64>;

/// Larger magnitudes are masks. They count as 0, as NaN does.
inline constexpr float largest_sketched = 1e30F;

/// Bit b is the sign of what the run adds to bucket b. It is SplitMix64's output for that number.
constexpr std::uint64_t signs_of_run(std::uint64_t run) {
  std::uint64_t bits = (run + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

/// Bucket b takes element (b + rotation) % 64 of the run.
constexpr unsigned rotation_of_run(std::uint64_t signs) {
  return static_cast<unsigned>((signs * 0x9e3779b97f4a7c15) >> 58);
}

Sketch sketch(const View& view, Threads threads = {});

}  // namespace tensorblame
