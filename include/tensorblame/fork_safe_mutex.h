#pragma once

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

namespace tensorblame {

/// A lock that is taken on every op and hardly ever contended. It costs one atomic instruction,
/// where std::mutex costs two and a call into libc.
class LightMutex {
 public:
  void lock() {
    if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      wait();
    }
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  [[gnu::noinline]] void wait() {
    for (int tries = 0;
         held_.load(std::memory_order_relaxed) || held_.exchange(true, std::memory_order_acquire);
         ++tries) {
      if (tries > 4096) {
        std::this_thread::sleep_for(std::chrono::microseconds(50));
      } else if (tries > 1024) {
        std::this_thread::yield();
      }
    }
  }

  std::atomic<bool> held_ = false;
};

/// The process's one mutex for `Owner`. It is held across fork, so a child never inherits it locked
/// by a thread that the child does not have. Where two nest, the inner must be asked for first.
template <class Owner>
LightMutex& fork_safe_mutex() {
  static LightMutex mutex;
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return mutex;
}

}  // namespace tensorblame
