#include "record/device_queue.h"

#include <algorithm>
#include <utility>

#include "kernels/cuda/device.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

/// Asking CUDA whether a marker has arrived takes about a microsecond.
constexpr unsigned ops_per_look = 32;

bool is_read(const Operand& output) {
  return output.access != Access::allocated && output.view.size() > 0;
}

}  // namespace

cuda::Ring& DeviceQueue::ring_of(const Op& op) {
  const cuda::Stream stream =
      cuda::Stream::of((op.outputs.empty() ? op.inputs : op.outputs).front().view);
  const auto found = rings_.find(stream);
  if (found != rings_.end()) return *found->second;
  return *rings_.emplace(stream, std::make_unique<cuda::Ring>(cuda::backend(), stream, slots_))
              .first->second;
}

bool DeviceQueue::has_room_for(const Op& op) {
  return ops_.empty() || (ops_.size() < 4 * slots_ && ring_of(op).room() >= op.outputs.size());
}

void DeviceQueue::push(const Op& op, std::uint32_t thread) {
  if (has_failed_) throw Error("ops on a GPU, after CUDA had failed");
  cuda::Ring& ring = ring_of(op);
  std::vector<cuda::Plan> plans;
  for (const Operand& output : op.outputs) {
    if (!is_read(output)) continue;
    const auto plan = cuda::Plan::in_memory_order(output.view);
    if (!plan)
      throw Error("tensors on a GPU that are misaligned, or have more than 6 separate axes");
    plans.push_back(*plan);
  }
  if (plans.size() > ring.room())
    throw Error("an op on a GPU whose outputs found no room to be summarised");

  has_failed_ = true;  // If a launch throws, the ring holds summaries that are no op's.
  for (const cuda::Plan& plan : plans) ring.add(plan);
  if (open_batches == 0) ring.launch();
  has_failed_ = false;
  QueuedOp& queued = ops_.emplace_back(
      QueuedOp{op, {op.inputs.begin(), op.inputs.end()}, thread, &ring, plans.size()});
  queued.operands.insert(queued.operands.end(), op.outputs.begin(), op.outputs.end());
  for (Operand& operand : queued.operands) {
    if (operand.buffer == nullptr) continue;
    // A buffer on the host may be rewritten or freed long before this op is looked at.
    if (operand.owner == nullptr) operand.owner = std::make_shared<Buffer>(*operand.buffer);
    operand.buffer = operand.owner.get();
    operand.lost = true;
  }
  queued.op.inputs = std::span(queued.operands).first(op.inputs.size());
  queued.op.outputs = std::span(queued.operands).last(op.outputs.size());
  queued.op.call = {};
  queued.op.speller = nullptr;
}

void DeviceQueue::end_batch() {
  --open_batches;
  for (const auto& [stream, ring] : rings_) {
    if (!ring->has_launched_all() && !cuda::backend().is_capturing(stream)) ring->launch();
  }
}

std::optional<QueuedOp> DeviceQueue::pop(bool wait) {
  if (ops_.empty() || (!wait && ++looks_ < ops_per_look)) return std::nullopt;
  QueuedOp& oldest = ops_.front();
  if (!oldest.ring->has(oldest.summaries, wait)) {
    looks_ = 0;
    // A stream that has gone quiet would hold up the ops of all the others.
    if (wait || ops_.size() < slots_ / 4) return std::nullopt;
    for (const auto& [stream, ring] : rings_) {
      if (ring.get() == oldest.ring && !cuda::backend().is_capturing(stream)) ring->send();
    }
    return std::nullopt;
  }
  return take_oldest();
}

std::optional<QueuedOp> DeviceQueue::pop_after_failure() {
  if (ops_.empty()) return std::nullopt;
  if (ops_.front().ring->had_before_failure(ops_.front().summaries)) return take_oldest();
  QueuedOp failed = std::move(ops_.front());
  ops_.clear();
  failed.op.outputs = {};
  failed.op.failed = true;
  return failed;
}

QueuedOp DeviceQueue::take_oldest() {
  QueuedOp& oldest = ops_.front();
  for (Operand& output : oldest.op.outputs)
    output.summary = is_read(output) ? oldest.ring->take() : Summary{};
  QueuedOp popped = std::move(oldest);
  ops_.pop_front();
  return popped;
}

void DeviceQueue::abandon() {
  // Freeing a ring would call CUDA, which has failed, or is not to be used after a fork.
  static auto* const abandoned = new std::vector<std::unique_ptr<cuda::Ring>>;
  for (auto& [stream, ring] : rings_) abandoned->push_back(std::move(ring));
  rings_.clear();
  ops_.clear();
  has_failed_ = true;
}

void DeviceQueue::retry() {
  if (!has_failed_ || !ops_.empty()) return;
  abandon();
  has_failed_ = false;
}

}  // namespace tensorblame
