#include <fmt/format.h>

#include <charconv>

#include "tensorblame/device.h"
#include "tensorblame/error.h"

namespace tensorblame {

Device Device::parse(std::string_view text) {
  if (text == "cpu") return {};
  Device device{Kind::cuda};
  if (text == "cuda") return device;
  if (text.starts_with("cuda:")) {
    const char* end = text.data() + text.size();
    const auto parsed = std::from_chars(text.data() + 5, end, device.index);
    if (parsed.ec == std::errc() && parsed.ptr == end && device.index >= 0) return device;
  }
  throw Error(fmt::format("\"{}\" is not a device: write cpu, cuda or cuda:N", text));
}

std::string Device::str() const {
  return kind == Kind::cpu ? "cpu" : fmt::format("cuda:{}", index);
}

}  // namespace tensorblame
