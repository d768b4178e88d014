#include "kernels/sketch.h"

#include <algorithm>
#include <vector>

#include "kernels/cpu/buckets.h"
#include "kernels/cuda/device.h"
#include "kernels/parallel.h"

namespace tensorblame {

Sketch sketch(const View& view, Threads threads) {
  const std::int64_t size = view.size();
  if (size == 0) return {};
  if (!view.device.is_cpu()) return cuda::sketch(view);
  const Parts parts(size);
  std::vector<cpu::Buckets> sums(parts.count());
  parallel_for(threads, size * itemsize(view.dtype), parts.count(), [&](std::int64_t part) {
    cpu::RunReader reader(view, false);
    reader.expect(parts.first(part), parts.length(part));
    const std::int64_t end = parts.first(part) + parts.length(part);
    for (std::int64_t first = parts.first(part); first < end; first += reader.capacity) {
      const std::int64_t count = std::min(reader.capacity, end - first);
      cpu::add_to_buckets(reader.read(first, count), first, count, sums[part]);
    }
  });
  Sketch result;
  for (std::size_t bucket = 0; bucket < result.size(); ++bucket) {
    double total = 0;
    for (const cpu::Buckets& part : sums) total += part[bucket];
    result[bucket] = static_cast<float>(total);
  }
  return result;
}

}  // namespace tensorblame
