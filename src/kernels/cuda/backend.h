// All that touches CUDA itself. Everything else under cuda/ also runs, and is tested, on a CPU.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/cuda/shares.h"
#include "kernels/cuda/tally.h"

namespace tensorblame::cuda {

struct Stream {
  int device = 0;
  void* handle = nullptr;  ///< A `cudaStream_t`. Null is the legacy default stream.

  static Stream of(const View& view) { return {view.device.index, view.stream}; }
  friend auto operator<=>(const Stream&, const Stream&) = default;
};

inline constexpr std::size_t most_per_launch = 16;

/// Slots for tallies in the host's memory, which kernels write directly. So what was tallied before
/// a kernel failed can still be read. Its work goes on one stream, and only `has_arrived` ever
/// waits.
class Channel {
 public:
  virtual ~Channel() = default;

  /// One kernel, which puts the plans' tallies into adjacent slots.
  virtual void launch(std::span<const Plan> plans, std::size_t first_slot) = 0;
  /// Puts a marker on the stream, which arrives once the kernels before it have run.
  virtual void mark() = 0;
  /// Of the oldest marker that has not yet been reported as arrived.
  virtual bool has_arrived(bool wait) = 0;
  virtual Tally& slot(std::size_t index) = 0;
};

/// Every function throws `Error` if CUDA fails. All but `open` and `is_capturing` wait for the
/// stream.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Why no GPU can be used, or else empty.
  virtual std::string problem() = 0;
  virtual std::vector<std::string> device_names() = 0;
  virtual std::unique_ptr<Channel> open(Stream stream, std::size_t slots) = 0;
  /// Whether work on the stream would go into a CUDA graph.
  virtual bool is_capturing(Stream stream) = 0;

  virtual Tally tally(const Plan& plan, Stream stream) = 0;
  virtual PairTally tally(const PairPlan& plan, Stream stream) = 0;
  /// Each thread's `bucket_share_of`.
  virtual std::vector<double> bucket_shares(const Plan& plan, Stream stream) = 0;

  virtual std::shared_ptr<void> allocate(int device, std::size_t bytes) = 0;
  /// In either direction.
  virtual void copy(void* target, const void* source, std::size_t bytes, Stream stream) = 0;
  virtual void wait(Stream stream) = 0;
};

/// Null in a build with no CUDA toolkit.
Backend* built_backend();

}  // namespace tensorblame::cuda
