#pragma once

#include <optional>
#include <string>
#include <vector>

#include "source/stream_writer.h"
#include "tensorblame/recorder.h"

namespace tensorblame {

/// A new trace, and the stream in it that says what was run and how it ended. Both
/// `tensorblame run` and Python's `record` begin with one.
class Launch {
 public:
  /// Without a folder, the trace goes to the default place. `settings.trace` is filled in.
  Launch(const std::optional<std::filesystem::path>& folder, recorder::Settings settings,
         std::vector<std::string> command);

  const recorder::Settings& settings() const { return settings_; }

  /// Closes the trace and prints the closing lines. Returns the verdict's exit status.
  int finish(const End& end);

 private:
  recorder::Settings settings_;
  std::optional<StreamWriter> writer_;
};

}  // namespace tensorblame
