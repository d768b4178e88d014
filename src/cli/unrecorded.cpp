#include "cli/unrecorded.h"

#include <fmt/format.h>

#include <array>

#include "source/trace_folder.h"
#include "tensor/words.h"

namespace tensorblame::cli {
namespace {

struct Runtime {
  std::string_view name;
  std::string_view library;
  std::string_view recorder;  ///< The library of ours that a process needs for it to be recorded.
};

constexpr std::string_view recorder_library = "/libtensorblame.so";

constexpr std::array runtimes{
    Runtime{"PyTorch", "/libtorch_python.so", recorder_library},
    Runtime{"ONNX Runtime", "/onnxruntime_pybind11_state", recorder_library},
    Runtime{"ggml", "/libggml-base.so", "/libtensorblame"},
};

/// A linker maps libraries too, and only to read them.
bool runs_code_of(std::string_view mappings, std::string_view library) {
  return std::ranges::any_of(split(mappings, '\n'), [&](std::string_view line) {
    return line.contains(" r-xp ") && line.contains(library);
  });
}

std::string notice_of(pid_t process, const Runtime& runtime) {
  std::error_code ignored;
  const auto program = std::filesystem::read_symlink(fmt::format("/proc/{}/exe", process), ignored);
  return fmt::format(
      "{} in a process of {} that could not be recorded. It needs the environment that it "
      "inherits (no env={{}} or env -i), and if it is Python, tensorblame installed and no -S",
      runtime.name, program.string());
}

}  // namespace

void UnrecordedProcesses::look() {
  std::map<pid_t, std::string> settled;
  for (const pid_t process : descendants_.list()) {
    // These addresses change when the process goes on to another program, and only then.
    const std::string identity = process_file(process, "auxv");
    if (const auto before = settled_.find(process);
        before != settled_.end() && before->second == identity) {
      settled.insert(*before);
      continue;
    }
    const std::string mappings = process_file(process, "maps");
    if (runs_code_of(mappings, recorder_library)) settled[process] = identity;
    for (const Runtime& runtime : runtimes) {
      if (!runs_code_of(mappings, runtime.library)) continue;
      // The list is read in pieces, and may be cut short by the end of the process.
      const bool is_whole = mappings.contains("[stack]");
      if (is_whole && !runs_code_of(mappings, runtime.recorder)) {
        leave_notice(trace_, notice_of(process, runtime), process);
        settled[process] = identity;
      }
    }
  }
  settled_ = std::move(settled);
}

}  // namespace tensorblame::cli
