#include "kernels/parallel.h"

#include <sched.h>

#include <system_error>
#include <thread>
#include <vector>

namespace tensorblame {
namespace {

unsigned available_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return std::thread::hardware_concurrency();
}

}  // namespace

unsigned useful_threads(Threads threads, std::int64_t bytes) {
  // Starting a thread takes about as long as reading 2 MiB; waking a pooled one, far less.
  const std::int64_t worth = bytes / (threads.pool != nullptr ? 256 << 10 : 8 << 20);
  if (worth <= 1) return 1;
  const unsigned allowed = threads.count != 0 ? threads.count : available_cores();
  return static_cast<unsigned>(std::min<std::int64_t>(worth, allowed));
}

void run_on_new_threads(void (*work)(void*), void* context, unsigned count) {
  std::vector<std::jthread> helpers;
  try {
    while (helpers.size() + 1 < count) helpers.emplace_back(work, context);
  } catch (const std::system_error&) {
    // The process is at its limit of threads. Those that did start share out all the work.
  }
  work(context);
}

}  // namespace tensorblame
