// The RecordFunction callbacks through which every op of every thread is seen.
#pragma once

namespace tensorblame::pytorch {

void install_hook();
void remove_hook();

/// While one of these lives, this thread's ops are not recorded.
class Muted {
 public:
  Muted();
  ~Muted();
  Muted(const Muted&) = delete;
  Muted& operator=(const Muted&) = delete;

  static bool already();
};

/// For use in a catch block. The program must go on, and the trace must say what it missed.
void note_current_exception() noexcept;

}  // namespace tensorblame::pytorch
