#pragma once

#include <atomic>
#include <filesystem>
#include <string_view>

#include "source/source.h"

namespace tensorblame {

/// These could take a name out of its folder, or break the scripts that read it.
constexpr bool is_forbidden_in_stage_name(char c) {
  return c == '/' || c == '\\' || static_cast<unsigned char>(c) < ' ';
}

/// Writes NAME.f32 and NAME.json. Any thread may call it.
class StageWriter {
 public:
  /// Creates the folder. The order of execution goes on from any dumps that are in it.
  explicit StageWriter(std::filesystem::path folder);

  /// A name that is taken gets "#1", "#2" and so on.
  void write(std::string_view name, std::string_view stage, const Dims& shape,
             const Values& values);

 private:
  std::filesystem::path folder_;
  std::atomic<std::int64_t> order_ = 0;
};

}  // namespace tensorblame
