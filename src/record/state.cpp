#include "record/state.h"

#include <algorithm>

#include "analysis/blame/exhibit.h"
#include "analysis/blame/op_type.h"
#include "record/device_operands.h"
#include "source/symbols.h"

namespace tensorblame::recorder {
namespace {

/// A record must fit a block. Only a concatenation or a compiled region has more operands.
constexpr std::size_t most_stored_inputs = 1024;
constexpr std::size_t most_stored_outputs = 256;

/// An update written by hand has no optimizer around it, but it reads what backward wrote.
bool is_manual_update(const Op& op) {
  return op.outside_autograd && op.place.phase == Phase::forward &&
         std::ranges::any_of(op.inputs, [](const Operand& input) {
           const Buffer* buffer = input.buffer;
           return buffer != nullptr && buffer->role != Role::weight &&
                  (buffer->phase == Phase::backward || buffer->phase == Phase::optimizer);
         });
}

}  // namespace

void State::born(Origin& origin, const Op& op) {
  std::int64_t room = 0;
  for (Recording& recording : recordings) {
    recording.casebook().born(origin);
    room = std::max(room, recording.room_for_inputs());
  }
  if (origin.cause >= Cause::overflow && origin.birth.op_index == op.index)
    origin.exhibit = make_exhibit(op, origin.birth, room);
}

void State::absorbed(const Origin& origin, const Name* by) {
  for (Recording& recording : recordings) recording.casebook().absorbed(origin, by);
}

void State::harmed(const Link& link, const Harm& harm, Outcome outcome) {
  for (Recording& recording : recordings) {
    if (const Finding* finding = recording.casebook().harmed(link, harm, outcome))
      recording.announce(*finding, *link.origin);
  }
}

void State::sent(const Link& link, const Handoff& handoff) {
  for (Recording& recording : recordings) recording.note_handoff(link, handoff);
}

void State::add_recording(const Settings& settings) {
  queue.retry();
  recordings.emplace_back(settings, ops, process);
  if (settings.level == Level::values) detail::keeps_values = true;
  if (has_steps) recordings.back().set_flag(&Progress::has_steps);
  begin_step();
}

void State::begin_step() {
  detail::open = !recordings.empty();
  detail::active = std::ranges::any_of(recordings, [&](auto& x) { return x.wants(step); });
  if (detail::open && !detail::active) tracker.note_skipped_step();
}

void State::complete_step() {
  if (detail::active) {
    process.trends.end_step(step);
  } else {
    static const Name* const skipped = intern("the ops of steps that were skipped");
    for (Recording& recording : recordings) recording.note_unobserved(skipped, nullptr);
    samples = {};  // An update ratio is that of one step.
  }
  ++step;
  begin_step();
}

Alarm State::take_alarm() {
  Alarm alarm;
  for (Recording& recording : recordings) {
    if (!recording.has_alarm()) continue;
    const Settings& settings = recording.settings();
    alarm.text = recording.take_alarm();  // Nested recordings say the same.
    // After the first few, more would only bury them. The closing lines list them all.
    alarm.prints |= recording.alarms_taken() <= 8 || settings.break_at_fault;
    alarm.pauses |= settings.break_at_fault;
    if (settings.stop_at_fault) alarm.stops = settings.trace;
  }
  return alarm;
}

void State::finish_if(const std::function<bool(const Recording&)>& is_chosen) {
  for (Recording& recording : recordings) {
    if (!is_chosen(recording)) continue;
    tracker.conclude(ops, [&](const Link& link, const Harm& harm, Outcome outcome) {
      recording.casebook().harmed(link, harm, outcome);
    });
    recording.finish();
  }
  recordings.remove_if(is_chosen);
  begin_step();
  if (!recordings.empty()) return;
  detail::keeps_values = false;
  step = 0;
  process.trends = {};
  sequences = {};
  has_steps = false;
  tracker.reset();
  samples = {};
  growth = {};
}

void State::restart_in_child() {
  queue.abandon();
  process.is_fork = true;
  for (const Recording& inherited : std::exchange(recordings, {})) {
    add_recording(inherited.settings());
  }
}

void State::store(const Op& op, std::uint32_t thread) {
  stored_.index = op.index;
  stored_.name = op.type->name;
  stored_.place = op.place;
  stored_.step = op.step;
  stored_.thread = thread;
  stored_.duration = op.duration;
  stored_.failed = op.failed;
  stored_.inputs.clear();
  for (const Operand& input : op.inputs) {
    if (input.buffer != nullptr && stored_.inputs.size() < most_stored_inputs) {
      stored_.inputs.push_back(input.buffer->writer);
    }
  }
  if (op.shipment != nullptr && op.outputs.empty()) op.shipment->writers = stored_.inputs;
  if (op.shipment != nullptr) stored_.inputs = op.shipment->writers;
  stored_.outputs.resize(std::min(op.outputs.size(), most_stored_outputs));
  for (std::size_t slot = 0; slot < stored_.outputs.size(); ++slot) {
    const Operand& output = op.outputs[slot];
    StoredOutput& kept = stored_.outputs[slot];
    kept.dtype = output.view.dtype;
    kept.shape.assign(output.view.shape);
    kept.replaces = fills_buffer(output) ? ValueId{} : output.buffer->writer;
    kept.summary = output.summary;
  }
  process.trends.add(stored_);
  for (Recording& recording : recordings) recording.write(stored_, op);
}

void State::finish_op(Op& op, std::uint32_t thread) {
  if (is_manual_update(op)) op.place.phase = Phase::optimizer;
  store(op, thread);
  const auto is_bad = [](const Operand& output) { return output.summary.non_finite() > 0; };
  const bool has_bad = std::ranges::any_of(op.outputs, is_bad);
  for (Operand& input : op.inputs) {
    if (is_on_device(input))
      bring_or_lose(input, has_bad || (op.outputs.empty() && input.buffer->taint != nullptr));
  }
  for (Operand& output : op.outputs) {
    if (is_on_device(output)) bring_or_lose(output, is_bad(output));
  }
  tracker.observe(op);
  for (std::uint32_t slot = 0; slot < op.outputs.size(); ++slot) {
    const Operand& output = op.outputs[slot];
    Buffer& buffer = *output.buffer;
    buffer.writer = {op.index, slot};
    buffer.phase = op.place.phase;
    buffer.dtype = output.view.dtype;
    if (buffer.role == Role::weight || buffer.phase != Phase::forward || output.owner != nullptr) {
      buffer.whole.reset();
      if (output.access != Access::allocated && fills_buffer(output)) buffer.whole = output.summary;
    }
  }
}

State& Locked::instance() {
  static State* const state = [] {
    Symbols::instance();  // Its mutex is taken inside ours.
    pthread_atfork(nullptr, nullptr, [] { instance().restart_in_child(); });
    return new State;  // Never destroyed: other threads may run during exit.
  }();
  return *state;
}

void Locked::drain(bool wait, const std::function<bool()>& enough) {
  if (state_.queue.empty()) [[likely]] {
    return;
  }
  try {
    while (!(enough && enough())) {
      std::optional<QueuedOp> next = state_.queue.pop(wait);
      if (!next) return;
      state_.finish_op(next->op, next->thread);
    }
  } catch (const Error& error) {
    while (std::optional<QueuedOp> next = state_.queue.pop_after_failure())
      state_.finish_op(next->op, next->thread);
    state_.queue.abandon();
    const Name* what = intern(std::string("the last ops on a GPU, after ") + error.what());
    for (Recording& recording : state_.recordings)
      recording.note_unobserved(what, nullptr, Missed::work);
  }
}

void Locked::unlock_and_respond(const Site* site, std::span<const Operand> inputs,
                                std::span<const Operand> outputs) {
  if (std::ranges::none_of(state_.recordings, &Recording::has_alarm)) [[likely]] {
    return;
  }
  const Alarm alarm = state_.take_alarm();
  lock_.unlock();
  respond(alarm, site, inputs, outputs);
}

}  // namespace tensorblame::recorder
