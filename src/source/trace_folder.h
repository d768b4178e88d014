// Where traces are created and found.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>

namespace tensorblame {

/// Creates an empty trace and returns its absolute path. `folder` must be new or empty, or a trace
/// that `may_join` accepts. Without one, the trace goes into ./.tensorblame under the date and
/// time. It becomes the latest run.
std::filesystem::path create_trace_folder(
    const std::optional<std::filesystem::path>& folder,
    const std::function<bool(const std::filesystem::path&)>& may_join = {});

/// Removes the trace's marker, unless it has streams.
void abandon_trace_folder(const std::filesystem::path& folder);

/// The trace that was last started from this directory.
std::filesystem::path latest_trace_folder();

/// Says in the trace what a process could not record. It tries once and never throws.
void leave_notice(const std::filesystem::path& folder, std::string_view text) noexcept;

bool is_trace_folder(const std::filesystem::path& folder);

/// Throws an `Error` that says what the path is instead.
void require_trace_folder(const std::filesystem::path& folder);

}  // namespace tensorblame
