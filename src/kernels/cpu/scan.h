#pragma once

#include <cstddef>
#include <cstdint>

#include "tensorblame/summary.h"

namespace tensorblame::cpu {

/// What a block is read for. Each level costs more than the one before.
enum class Care : std::uint8_t {
  plain,  ///< No zeros, no scale and no shift.
  finite,
  anything,
};

/// A summary in the making, with what the last block taught about the next one.
struct Scan {
  /// Its `first_bad` is only the start of the first block that holds a bad element.
  Summary summary;

  // Blocks sum `x * scale - shift` in the data's own precision. The scale, a power of two, keeps
  // the squares in range, and the shift keeps a large offset from cancelling the variance.
  double scale = 1;
  double shift = 0;
  Care care = Care::plain;

  /// Too large to be in the cache. Prefetching past a small tensor only evicts the host's data.
  bool is_large = false;
};

/// Appends `count` adjacent elements, in this machine's byte order, to a scan.
void scan_run(const std::byte* data, std::int64_t count, DType dtype, Scan& scan);

}  // namespace tensorblame::cpu
