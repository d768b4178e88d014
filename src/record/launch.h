#pragma once

#include <optional>
#include <string>
#include <vector>

#include "source/stream_writer.h"
#include "tensorblame/error.h"
#include "tensorblame/recorder.h"

namespace tensorblame {

/// For a file of a new trace that could not be written. It adds what to do about that.
[[noreturn]] void throw_cannot_start(const Error& cause);

/// A new trace, and the stream in it that says how the run ended. Both
/// `tensorblame run` and Python's `record` begin with one.
class Launch {
 public:
  /// Without a folder, the trace goes to the default place. `settings.trace` is filled in. A
  /// trace that exists is joined if `appends`, or if this is another node of the job that it holds.
  Launch(const std::optional<std::filesystem::path>& folder, recorder::Settings settings,
         const std::vector<std::string>& command, bool appends = false);

  const recorder::Settings& settings() const { return settings_; }

  /// A folder of its own in the trace.
  const std::filesystem::path& folder() const { return writer_->folder(); }

  /// For a command that never ran: leaves the trace's folder as it was found.
  void abandon();

  /// Closes the trace and prints the closing lines. Returns the verdict's exit status, which is 2
  /// if the trace cannot be read. It never throws.
  int finish(const End& end);

 private:
  void start(const std::optional<std::filesystem::path>& folder,
             const std::vector<std::string>& command, bool appends);
  int print_closing_lines(const End& end) const;

  std::optional<std::filesystem::path> earlier_latest_;
  recorder::Settings settings_;
  std::optional<StreamWriter> writer_;
};

}  // namespace tensorblame
