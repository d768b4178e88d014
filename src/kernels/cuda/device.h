// What the rest of the library asks of a GPU. Each call runs on the view's stream, and waits for
// it.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/sketch.h"
#include "tensorblame/summary.h"

namespace tensorblame::cuda {

class Backend;

/// Throws if there is no GPU to use, and says why.
Backend& backend();
/// For tests. Null puts back the one that was built.
void use_backend(Backend* other);
/// For `--version`.
std::string status();

/// The bytes from a view's first element in memory to its last, on the host.
struct HostCopy {
  explicit HostCopy(const View& on_device);

  std::vector<std::byte> bytes;
  View view;  ///< The same elements, in `bytes`.
};

/// A copy of host memory on a device.
std::shared_ptr<void> upload(std::span<const std::byte> bytes, Device device);

Summary summarize(const View& view);
Sketch sketch(const View& view);

}  // namespace tensorblame::cuda
