// Finds the processes of a run that compute on tensors and are not being recorded.
//
// Recording reaches a process through its environment. One that is started with another, as by
// `env -i` or `subprocess.run(env={})`, cannot say so itself. But it has a runtime's library
// loaded and not ours, which can be seen from outside.
#pragma once

#include <filesystem>
#include <map>

#include "cli/processes.h"

namespace tensorblame::cli {

class UnrecordedProcesses {
 public:
  explicit UnrecordedProcesses(std::filesystem::path trace) : trace_(std::move(trace)) {}

  /// Leaves a notice in the trace for each new one. Call it more often than a runtime can load.
  void look();

 private:
  std::filesystem::path trace_;
  Descendants descendants_;
  std::map<pid_t, std::string> settled_;  ///< With the identity of the program that each ran then.
};

}  // namespace tensorblame::cli
