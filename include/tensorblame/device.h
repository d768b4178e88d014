#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tensorblame {

struct Device {
  enum class Kind : std::uint8_t { cpu, cuda };

  Kind kind = Kind::cpu;
  int index = 0;

  /// From "cpu", "cuda" or "cuda:1".
  static Device parse(std::string_view text);
  std::string str() const;
  bool is_cpu() const { return kind == Kind::cpu; }

  friend bool operator==(const Device&, const Device&) = default;
};

}  // namespace tensorblame
