// The back ends that one conformance suite runs on: each SIMD target, a simulated GPU, and each
// real one.
#pragma once

#include <doctest/doctest.h>

#include <cstdlib>
#include <deque>

#include "analysis/blame/taint.h"
#include "kernels/cpu/target.h"
#include "kernels/cuda/device.h"
#include "simulated_gpu.h"

inline constexpr double inf = std::numeric_limits<double>::infinity();

/// Puts views where one back end reads them, with their strides and alignment, for as long as it
/// lives.
class Placer {
 public:
  explicit Placer(tensorblame::Device device) : device_(device) {}

  tensorblame::View operator()(tensorblame::View view) {
    if (device_.is_cpu() || view.size() == 0) return view;
    const auto [begin, end] = tensorblame::extent_of({.view = view, .base = view.bytes()});
    const std::size_t misalignment = reinterpret_cast<std::uintptr_t>(view.bytes() + begin) % 16;
    std::vector<std::byte> bytes(misalignment);
    bytes.insert(bytes.end(), view.bytes() + begin, view.bytes() + end);
    const void* memory = memory_.emplace_back(tensorblame::cuda::upload(bytes, device_)).get();
    view.data = static_cast<const std::byte*>(memory) + misalignment - begin;
    view.device = device_;
    return view;
  }

 private:
  tensorblame::Device device_;
  std::deque<std::shared_ptr<void>> memory_;
};

/// `make gpu-check` sets the variable, so that it cannot pass by finding no GPU.
inline int real_gpu_count() {
  static const int count = [] {
    tensorblame::cuda::Backend* built = tensorblame::cuda::built_backend();
    return built != nullptr && built->problem().empty()
               ? static_cast<int>(built->device_names().size())
               : 0;
  }();
  if (std::getenv("TENSORBLAME_REQUIRE_GPU") != nullptr)
    REQUIRE_MESSAGE(count > 0, tensorblame::cuda::status());
  return count;
}

/// Calls `check(place)` for each back end.
void on_each_backend(auto check) {
  using namespace tensorblame;
  for (const cpu::Target target : cpu::supported_targets()) {
    INFO(name(target));
    cpu::use_target(target);
    Placer place({});
    check(place);
  }
  for (int index = 0; index < real_gpu_count(); ++index) {
    INFO("GPU ", index);
    Placer place({Device::Kind::cuda, index});
    check(place);
  }
  INFO("the simulated GPU");
  const SimulatedGpu gpu;
  Placer place({Device::Kind::cuda});
  check(place);
}
