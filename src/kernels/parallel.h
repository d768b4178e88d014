#pragma once

#include <atomic>
#include <cstdint>

#include "kernels/float_mode.h"
#include "tensorblame/summary.h"

namespace tensorblame {

/// A non-empty tensor, cut by its size alone so that any number of threads gives the same bits.
class Parts {
 public:
  static constexpr std::int64_t most = 64;
  static constexpr std::int64_t granule = 1 << 16;

  explicit Parts(std::int64_t size)
      : size_(size), length_(((size - 1) / (most * granule) + 1) * granule) {}

  std::int64_t count() const { return (size_ - 1) / length_ + 1; }
  std::int64_t first(std::int64_t part) const { return part * length_; }
  std::int64_t length(std::int64_t part) const { return std::min(length_, size_ - first(part)); }

 private:
  std::int64_t size_;
  std::int64_t length_;
};

/// How many of `threads` are worth waking to read this many bytes.
unsigned useful_threads(Threads threads, std::int64_t bytes);

/// A `Threads::Pool` that starts its threads for the one call.
void run_on_new_threads(void (*work)(void*), void* context, unsigned count);

/// Calls `task(i)` for each i below `tasks`, which together read `bytes`. A task must not throw.
template <class Task>
void parallel_for(Threads threads, std::int64_t bytes, std::int64_t tasks, Task task) {
  std::atomic<std::int64_t> next = 0;
  auto work = [&] {
    const IeeeScope ieee;
    for (std::int64_t i = next++; i < tasks; i = next++) task(i);
  };
  const auto count =
      static_cast<unsigned>(std::min<std::int64_t>(useful_threads(threads, bytes), tasks));
  if (count <= 1) return work();
  const Threads::Pool pool = threads.pool != nullptr ? threads.pool : run_on_new_threads;
  pool([](void* context) { (*static_cast<decltype(work)*>(context))(); }, &work, count);
}

}  // namespace tensorblame
