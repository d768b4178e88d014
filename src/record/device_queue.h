#pragma once

#include <deque>
#include <map>

#include "kernels/cuda/ring.h"
#include "tensorblame/event.h"

namespace tensorblame {

/// An op on a GPU, kept until its outputs' summaries reach the host. Its tensors may be gone by
/// then, so all its operands are lost.
struct QueuedOp {
  Op op;
  std::vector<Operand> operands;  ///< `op` points into them.
  std::uint32_t thread = 0;
  cuda::Ring* ring = nullptr;
  std::size_t summaries = 0;
};

/// Holds the ops of all streams in the order in which the host issued them. It is not thread-safe.
class DeviceQueue {
 public:
  explicit DeviceQueue(std::size_t slots = cuda::Ring::default_slots) : slots_(slots) {}

  bool empty() const { return ops_.empty(); }
  /// Whether `push` has room for this op. If not, older ones must be popped first.
  bool has_room_for(const Op& op);
  /// Starts on the op's outputs, which are all on one stream. It never waits. Throws, having queued
  /// nothing, if they cannot be summarised.
  void push(const Op& op, std::uint32_t thread);
  /// Until the matching `end_batch` outputs share kernels, so they must not be written or freed.
  /// Only within one call is that sure: collectives, Triton kernels and graphs write unseen.
  void begin_batch() { ++open_batches; }
  void end_batch();

  /// The oldest op, with its summaries, if they have arrived. Without `wait` it looks only now and
  /// then.
  std::optional<QueuedOp> pop(bool wait);
  /// Once `pop` has thrown, gives the ops that had finished, and then the next one as failed. A
  /// kernel that refuses a NaN does so by an assertion, after which every call to CUDA fails.
  std::optional<QueuedOp> pop_after_failure();
  /// Gives up on all of them, without a call to CUDA, and takes no more until `retry`.
  void abandon();
  void retry();

 private:
  cuda::Ring& ring_of(const Op& op);
  QueuedOp take_oldest();

  std::size_t slots_;
  std::deque<QueuedOp> ops_;
  std::map<cuda::Stream, std::unique_ptr<cuda::Ring>> rings_;
  /// Of this thread: another's outputs may be freed at any time.
  static inline thread_local int open_batches = 0;
  unsigned looks_ = 0;
  bool has_failed_ = false;
};

}  // namespace tensorblame
