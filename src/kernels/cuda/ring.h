#pragma once

#include <deque>

#include "kernels/cuda/backend.h"

namespace tensorblame::cuda {

/// Summaries in the making on one stream. They are taken out in the order in which they were added.
///
/// A summary is *waiting* for a launch, then *launched*, then *sent*, with a marker behind it, and
/// has *arrived* when that marker has. Its slot is reused once it has been taken. It is not
/// thread-safe.
class Ring {
 public:
  static constexpr std::size_t default_slots = 8192;

  Ring(Backend& backend, Stream stream, std::size_t slots = default_slots)
      : backend_(backend), stream_(stream), channel_(backend.open(stream, slots)), slots_(slots) {}

  /// How many more can be added before some are taken.
  std::size_t room() const { return slots_ - (added_ - taken_); }
  /// The memory must keep its values until `launch`, which may come with a later `add`.
  void add(const Plan& plan);
  /// Whether the kernels for all that has been added are on the stream.
  bool has_launched_all() const { return waiting_.empty(); }
  /// These two put work on the stream, which must not be capturing.
  void launch();
  void send();

  /// Whether the next `count` can be taken. With `wait` they always can, unless the stream is
  /// capturing and they have not been sent.
  bool has(std::size_t count, bool wait);
  /// The same once CUDA has failed, when no marker arrives: whether their kernels had run by then.
  bool had_before_failure(std::size_t count);
  Summary take();

 private:
  Backend& backend_;
  Stream stream_;
  std::unique_ptr<Channel> channel_;
  std::size_t slots_;
  std::uint64_t added_ = 0, sent_ = 0, arrived_ = 0, taken_ = 0;
  std::vector<Plan> waiting_;
  std::deque<std::uint64_t> ends_of_markers_;
  std::deque<std::int64_t> repeats_;
};

}  // namespace tensorblame::cuda
