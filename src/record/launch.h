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
  /// Without a folder, the trace goes to the default place. `settings.trace` is filled in. A
  /// trace that exists is joined if `appends`, or if this is another node of the job that it holds.
  Launch(const std::optional<std::filesystem::path>& folder, recorder::Settings settings,
         std::vector<std::string> command, bool appends = false);

  const recorder::Settings& settings() const { return settings_; }

  /// A folder of its own in the trace.
  const std::filesystem::path& folder() const { return writer_->folder(); }

  /// For a command that never ran: leaves the trace's folder as it was found.
  void abandon();

  /// Closes the trace and prints the closing lines. Returns the verdict's exit status.
  int finish(const End& end);

 private:
  recorder::Settings settings_;
  std::optional<StreamWriter> writer_;
};

}  // namespace tensorblame
