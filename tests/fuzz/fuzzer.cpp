#include <unistd.h>

#include "exercise.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const auto folder =
      std::filesystem::temp_directory_path() / ("tensorblame-fuzz-" + std::to_string(getpid()));
  tensorblame::fuzz::exercise({data, size}, folder);
  return 0;
}
