#include "kernels/cuda/device.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <atomic>

#include "kernels/cuda/backend.h"
#include "tensorblame/error.h"

namespace tensorblame::cuda {
namespace {

std::atomic<Backend*> replacement = nullptr;

const std::string& problem() {
  static const auto* const found =
      new std::string(built_backend() == nullptr ? "this build of tensorblame has no CUDA"
                                                 : built_backend()->problem());
  return *found;
}

}  // namespace

Backend& backend() {
  if (Backend* other = replacement.load()) return *other;
  if (!problem().empty()) throw Error(problem());
  return *built_backend();
}

void use_backend(Backend* other) { replacement = other; }

std::string status() {
  if (built_backend() == nullptr) return "not built";
  if (!problem().empty()) return "built, and not usable: " + problem();
  return fmt::format("built, and usable on {}", fmt::join(built_backend()->device_names(), ", "));
}

HostCopy::HostCopy(const View& on_device) : view(on_device) {
  view.device = {};
  view.stream = nullptr;
  if (view.size() == 0) return;
  std::int64_t first = 0;
  std::int64_t end = itemsize(view.dtype);
  for (std::size_t axis = 0; axis < view.rank(); ++axis)
    (view.strides[axis] < 0 ? first : end) += (view.shape[axis] - 1) * view.strides[axis];
  bytes.resize(end - first);
  backend().copy(bytes.data(), on_device.bytes() + first, bytes.size(), Stream::of(on_device));
  view.data = bytes.data() - first;
}

std::shared_ptr<void> upload(std::span<const std::byte> bytes, Device device) {
  std::shared_ptr<void> memory = backend().allocate(device.index, bytes.size());
  if (!bytes.empty()) backend().copy(memory.get(), bytes.data(), bytes.size(), {device.index});
  return memory;
}

Summary summarize(const View& view) {
  const auto plan = Plan::in_memory_order(view);
  if (!plan) return tensorblame::summarize(HostCopy(view).view);
  return summary_of(backend().tally(*plan, Stream::of(view)), plan->repeats);
}

Sketch sketch(const View& view) {
  const auto plan = Plan::in_row_major_order(view);
  if (!plan) return tensorblame::sketch(HostCopy(view).view);
  const std::vector<double> shares = backend().bucket_shares(*plan, Stream::of(view));
  std::array<double, bucket_count> sums{};
  for (std::size_t thread = 0; thread < shares.size(); ++thread)
    sums[thread % bucket_count] += shares[thread];
  Sketch result;
  std::ranges::transform(sums, result.begin(), [](double sum) { return static_cast<float>(sum); });
  return result;
}

}  // namespace tensorblame::cuda
