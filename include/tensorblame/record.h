#pragma once

#include <filesystem>
#include <memory>

#include "tensorblame/recorder.h"

namespace tensorblame {

class Launch;

/// Does for a scope of this process what `tensorblame run` does for a program. Several may be open
/// at once, each with its own folder and settings.
class ScopedRecording {
 public:
  /// `folder` must be new or empty. `settings.trace` is ignored.
  explicit ScopedRecording(const std::filesystem::path& folder, recorder::Settings settings = {});
  ~ScopedRecording();
  ScopedRecording(const ScopedRecording&) = delete;
  ScopedRecording& operator=(const ScopedRecording&) = delete;

  /// Returns once all that has been recorded so far is on the disk.
  void flush() const;

  /// Ends it early, prints the closing lines, and returns the exit status that `why` would have.
  int finish();

 private:
  std::unique_ptr<Launch> launch_;
  int status_ = 2;
};

}  // namespace tensorblame
