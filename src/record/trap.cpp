#include "record/trap.h"

#include <fmt/format.h>

#include <csignal>
#include <fstream>

#include "report/text.h"

namespace tensorblame {

void trap_into_debugger(std::string_view reason) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "TracerPid:") {
  }
  const bool attached = status >> word && word != "0";
  write_to_stderr(fmt::format("tensorblame: breakpoint{}\n{}",
                              attached ? "" : ", with no debugger attached", reason));
  if (attached) std::raise(SIGTRAP);
}

}  // namespace tensorblame
