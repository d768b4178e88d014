// The part of the recorder that reads tensors: ops, exchanges, and values that become results.
#include <algorithm>

#include "analysis/blame/op_type.h"
#include "kernels/cuda/backend.h"
#include "kernels/cuda/device.h"
#include "record/device_operands.h"
#include "record/state.h"

namespace tensorblame::recorder {
namespace {

std::atomic<bool> has_exchanged = false;

std::uint32_t thread_number() {
  static std::atomic<std::uint32_t> threads = 0;
  thread_local const std::uint32_t number = threads++;
  return number;
}

void enqueue(Locked& state, Op& op) {
  state.drain(true, [&] { return state->queue.has_room_for(op); });
  op.index = ++state->ops;
  op.step = state->step;
  state->queue.push(op, thread_number());
  for (std::uint32_t slot = 0; slot < op.outputs.size(); ++slot) {
    op.outputs[slot].buffer->is_queued = true;
    if (op.outputs[slot].access != Access::allocated)
      op.outputs[slot].buffer->queued_writer = {op.index, slot};
  }
}

/// Values and sketches are read op by op, and so is what goes to the host. Those wait for the
/// stream.
bool try_to_enqueue(Op& op) {
  static const OpType* const import = op_type("input");
  Locked state;
  const auto keeps_more = [](const Recording& recording) {
    return recording.settings().level != Level::stats;
  };
  if (!writes_to_one_stream(op) || std::ranges::any_of(state->recordings, keeps_more)) {
    state.drain(true);
    return false;
  }
  op.step = state->step;
  for (const Operand& input : op.inputs) {
    if (input.buffer == nullptr || input.lost) continue;
    if (!is_on_device(input)) {
      state->tracker.inspect(op, input);
    } else if (!input.buffer->is_queued && !input.buffer->seen &&
               can_be_non_finite(input.view.dtype)) {
      Operand found = input;
      found.access = Access::written;
      Op arrival{.type = import, .place = op.place, .outputs = {&found, 1}, .start = op.start};
      enqueue(state, arrival);
    }
  }
  enqueue(state, op);
  state.drain(false);
  state.unlock_and_respond(op.place.site, {});
  return true;
}

void record_now(Op& op) {
  if (touches_device(op)) [[unlikely]] {
    if (try_to_enqueue(op)) return;
    wait_for_inputs(op);
  }
  for (Operand& output : op.outputs) {
    if (op.is_summarized) break;
    output.summary =
        output.access == Access::allocated ? Summary{} : summarize(output.view, op.threads);
  }
  Locked state;
  op.index = ++state->ops;
  op.step = state->step;
  state->finish_op(op, thread_number());
  state.unlock_and_respond(op.place.site, op.inputs, op.outputs);
}

void record_arrivals(std::span<const Operand> operands, Threads threads = {.count = 1}) {
  if (!has_exchanged.load(std::memory_order_relaxed)) [[likely]] {
    return;
  }
  std::vector<std::pair<Op, Operand>> arrivals;
  {
    const Locked state;
    for (const Operand& operand : operands)
      std::ranges::move(take_arrivals(operand), std::back_inserter(arrivals));
  }
  for (auto& [op, output] : arrivals) {
    std::tie(op.outputs, op.threads, op.start) = std::tuple(std::span(&output, 1), threads, now());
    record_now(op);
  }
}

/// For an event that reads the tensor now. The result may have no values.
Operand settled(Locked& state, Operand tensor) {
  if (!is_on_device(tensor)) return tensor;
  state.drain(true);
  const Buffer& buffer = *tensor.buffer;
  bring_or_lose(tensor, buffer.taint != nullptr || !buffer.seen);
  return tensor;
}

}  // namespace

void prepare(Op& op) {
  record_arrivals(op.inputs);
  const Locked state;
  op.index = state->ops + 1;
  op.step = state->step;
  for (Recording& recording : state->recordings) recording.prepare(op);
  for (Operand& input : op.inputs)
    input.lost |= is_on_device(input) && (input.access == Access::updated || is_opaque(*op.type));
  state->tracker.prepare(op);
}

void record(Op& op) {
  if (has_exchanged.load(std::memory_order_relaxed)) [[unlikely]] {
    if (const Locked state; is_delivery(op)) return;
    record_arrivals(op.inputs, op.threads);
    record_arrivals(op.outputs, op.threads);
  }
  record_now(op);
}

void begin_exchange(Op& op, Exchange exchange) {
  has_exchanged = true;
  {
    const Locked state;
    op.shipment = state->sequences.begin(std::move(exchange),
                                         op.packed ? std::optional(state->step) : std::nullopt);
    const Shipment& shipment = *op.shipment;
    for (Recording& recording : state->recordings)
      recording.note_membership(
          {shipment.transfer.group, shipment.exchange.rank, shipment.exchange.size});
    if (!active()) return;
    std::ranges::for_each(op.inputs, see_through_bytes);
    std::ranges::for_each(op.outputs, see_through_bytes);
  }
  record_arrivals(op.inputs, op.threads);
  const std::span<Operand> outputs = std::exchange(op.outputs, {});
  if (!op.inputs.empty()) record_now(op);
  const Locked state;
  if (!op.packed) expect_arrivals(op, outputs);
}

void begin_batch() { Locked()->queue.begin_batch(); }
void end_batch() noexcept {
  try {
    Locked()->queue.end_batch();
  } catch (const Error&) {
    drain();  // It fails likewise, and says what was lost.
  }
}

void drain() {
  Locked state;
  state.drain(true);
  state.unlock_and_respond(nullptr, {});
}

const Name* device_obstacle(const View& view) {
  try {
    if (!cuda::backend().is_capturing(cuda::Stream::of(view))) return nullptr;
    return intern(captured_ops);
  } catch (const Error& error) {
    return intern(std::string("tensors on the cuda device: ") + error.what());
  }
}

void reach(const Place& place, const Operand& tensor, Result result, const Name* by) {
  static const OpType* const input = op_type("input");
  record_arrivals({&tensor, 1});
  Locked state;
  const Op op{.type = input, .place = place, .index = state->ops, .step = state->step};
  state->tracker.reach(op, settled(state, tensor), result, by);
  state.unlock_and_respond(place.site, {}, {&tensor, 1});
}

void send(const Operand& tensor) {
  record_arrivals({&tensor, 1});
  Locked state;
  if (const Operand here = settled(state, tensor); !here.lost) state->tracker.send(here);
}

}  // namespace tensorblame::recorder
