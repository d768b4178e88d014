// Where traces are created and found.
#pragma once

#include <unistd.h>

#include <filesystem>
#include <functional>
#include <optional>

#include "tensorblame/error.h"

namespace tensorblame {

/// The folder that was named for a new trace holds something already.
class FolderTaken : public Error {
 public:
  using Error::Error;
};

/// Creates an empty trace and returns its absolute path. `folder` must be new or empty, or a trace
/// that `may_join` accepts. Without one, the trace goes into ./.tensorblame under the date and
/// time.
std::filesystem::path create_trace_folder(
    const std::optional<std::filesystem::path>& folder,
    const std::function<bool(const std::filesystem::path&)>& may_join = {});

/// Undoes that, unless the trace has streams.
void abandon_trace_folder(const std::filesystem::path& folder);

/// Makes it the one that `latest_trace_folder` gives, or with an empty path, none. Returns what to
/// pass to undo that. Where the working directory cannot be written, nothing happens.
std::filesystem::path set_latest_trace(const std::filesystem::path& folder);

/// The trace that was last started from this directory.
std::filesystem::path latest_trace_folder();

/// Says in the trace what a process could not record. It tries once and never throws.
void leave_notice(const std::filesystem::path& folder, std::string_view text,
                  pid_t process = getpid()) noexcept;

bool is_trace_folder(const std::filesystem::path& folder);

/// Throws an `Error` that says what the path is instead.
void require_trace_folder(const std::filesystem::path& folder);

}  // namespace tensorblame
