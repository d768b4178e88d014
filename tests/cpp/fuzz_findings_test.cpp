#include <doctest/doctest.h>

#include "../fuzz/exercise.h"
#include "scratch_folder.h"

TEST_CASE_FIXTURE(ScratchFolder, "whatever the fuzzer has found is now read or refused") {
  const auto findings = std::filesystem::path(__FILE__).parent_path() / "../data/fuzz";
  REQUIRE_FALSE(is_empty(findings));
  for (const auto& finding : std::filesystem::directory_iterator(findings)) {
    INFO(finding.path().filename().string());
    CHECK_NOTHROW(tensorblame::fuzz::exercise(tensorblame::read_file(finding, 1 << 20), "work"));
  }
}
