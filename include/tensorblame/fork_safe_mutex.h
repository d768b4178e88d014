#pragma once

#include <pthread.h>

#include <mutex>

namespace tensorblame {

/// The process's one mutex for `Owner`. It is held across fork, so a child never inherits it locked
/// by a thread that the child does not have. Where two nest, the inner must be asked for first.
template <class Owner>
std::mutex& fork_safe_mutex() {
  static std::mutex mutex;
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return mutex;
}

}  // namespace tensorblame
