// How a launcher's settings reach the processes that it starts.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "source/records.h"
#include "tensorblame/recorder.h"

namespace tensorblame {

/// The file that a process creates in the trace when it stops at a fault.
inline constexpr const char* stop_marker = "stopped";

std::vector<std::pair<std::string, std::string>> to_environment(const recorder::Settings& settings);

/// Empty unless a launcher started this process.
std::optional<recorder::Settings> settings_from_environment();

/// The rank, job and restart count that torchrun, Slurm or Open MPI gave this process.
Start job_from_environment();

}  // namespace tensorblame
