#include "tensorblame/recorder.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <list>

#include "analysis/blame/exhibit.h"
#include "analysis/blame/op_type.h"
#include "analysis/blame/tracker.h"
#include "kernels/cuda/backend.h"
#include "kernels/cuda/device.h"
#include "kernels/float_mode.h"
#include "record/alarm.h"
#include "record/arrivals.h"
#include "record/device_operands.h"
#include "record/device_queue.h"
#include "record/environment.h"
#include "record/recording.h"
#include "record/weight_samples.h"
#include "source/symbols.h"
#include "tensorblame/fork_safe_mutex.h"
#include "watch/builtin.h"

namespace tensorblame {

std::int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

namespace recorder {
namespace {

/// A record must fit a block. Only a concatenation or a compiled region has more operands.
constexpr std::size_t most_stored_inputs = 1024;
constexpr std::size_t most_stored_outputs = 256;

std::atomic<Host*> current_host = nullptr;
std::atomic<bool> has_exchanged = false;
std::atomic<void (*)()> finishing_callback = nullptr;

std::uint32_t thread_number() {
  static std::atomic<std::uint32_t> threads = 0;
  thread_local const std::uint32_t number = threads++;
  return number;
}

/// An update written by hand has no optimizer around it, but it reads what backward wrote.
bool is_manual_update(const Op& op) {
  return op.outside_autograd && op.place.phase == Phase::forward &&
         std::ranges::any_of(op.inputs, [](const Operand& input) {
           const Buffer* buffer = input.buffer;
           return buffer != nullptr && buffer->role != Role::weight &&
                  (buffer->phase == Phase::backward || buffer->phase == Phase::optimizer);
         });
}

/// Everything that the mutex guards. Tensors are summarised before it is taken.
struct State : Tracker::Listener {
  std::list<Recording> recordings;
  Tracker tracker{*this};
  std::uint64_t ops = 0;
  Process process;
  std::int64_t& step = process.step;
  bool has_steps = false;
  Sequences sequences;
  StoredOp stored;
  WeightSamples samples;
  GrowthDetector growth;
  DeviceQueue queue;

  void born(Origin& origin, const Op& op) override {
    std::int64_t room = 0;
    for (Recording& recording : recordings) {
      recording.casebook().born(origin);
      room = std::max(room, recording.room_for_inputs());
    }
    if (origin.cause >= Cause::overflow && origin.birth.op_index == op.index)
      origin.exhibit = make_exhibit(op, origin.birth, room);
  }

  void absorbed(const Origin& origin, const Name* by) override {
    for (Recording& recording : recordings) recording.casebook().absorbed(origin, by);
  }

  void harmed(const Link& link, const Harm& harm, Outcome outcome) override {
    for (Recording& recording : recordings) {
      if (const Finding* finding = recording.casebook().harmed(link, harm, outcome))
        recording.announce(*finding, *link.origin);
    }
  }

  void sent(const Link& link, const Handoff& handoff) override {
    for (Recording& recording : recordings) recording.note_handoff(link, handoff);
  }

  void add_recording(const Settings& settings) {
    queue.retry();
    recordings.emplace_back(settings, ops, process);
    if (settings.level == Level::values) detail::keeps_values = true;
    if (has_steps) recordings.back().set_flag(&Progress::has_steps);
    begin_step();
  }

  /// A step that one recording wants goes into all of them.
  void begin_step() {
    detail::open = !recordings.empty();
    detail::active = std::ranges::any_of(recordings, [&](auto& x) { return x.wants(step); });
    if (detail::open && !detail::active) tracker.note_skipped_step();
  }

  void complete_step() {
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

  Alarm take_alarm() {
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

  template <class Predicate>
  void finish_if(Predicate is_chosen) {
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

  /// A forked child leaves its parent's streams alone, and starts its own.
  void restart_in_child() {
    queue.abandon();
    process.is_fork = true;
    for (const Recording& inherited : std::exchange(recordings, {})) {
      add_recording(inherited.settings());
    }
  }

  void store(const Op& op, std::uint32_t thread) {
    stored.index = op.index;
    stored.name = op.type->name;
    stored.place = op.place;
    stored.step = op.step;
    stored.thread = thread;
    stored.duration = op.duration;
    stored.failed = op.failed;
    stored.inputs.clear();
    for (const Operand& input : op.inputs) {
      if (input.buffer != nullptr && stored.inputs.size() < most_stored_inputs) {
        stored.inputs.push_back(input.buffer->writer);
      }
    }
    if (op.shipment != nullptr && op.outputs.empty()) op.shipment->writers = stored.inputs;
    if (op.shipment != nullptr) stored.inputs = op.shipment->writers;
    stored.outputs.resize(std::min(op.outputs.size(), most_stored_outputs));
    for (std::size_t slot = 0; slot < stored.outputs.size(); ++slot) {
      const Operand& output = op.outputs[slot];
      StoredOutput& kept = stored.outputs[slot];
      kept.dtype = output.view.dtype;
      kept.shape.assign(output.view.shape);
      kept.replaces = fills_buffer(output) ? ValueId{} : output.buffer->writer;
      kept.summary = output.summary;
    }
    process.trends.add(stored);
    for (Recording& recording : recordings) recording.write(stored, op);
  }

  /// Once the op has its index and its outputs have their summaries.
  void finish_op(Op& op, std::uint32_t thread) {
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
      if (buffer.role == Role::weight || buffer.phase != Phase::forward ||
          output.owner != nullptr) {
        buffer.whole.reset();
        if (output.access != Access::allocated && fills_buffer(output))
          buffer.whole = output.summary;
      }
    }
  }
};

/// Locks the state for a scope.
class Locked {
 public:
  Locked() : state_(instance()), lock_(fork_safe_mutex<State>()) {}
  State* operator->() const { return &state_; }

  /// Records the queued ops that are ready, or with `wait`, as many of them as `enough` asks for.
  void drain(bool wait, const std::function<bool()>& enough = {}) {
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
      state_.queue.abandon();
      const Name* what = intern(std::string("the last ops on a GPU, after ") + error.what());
      for (Recording& recording : state_.recordings) recording.note_unobserved(what, nullptr);
    }
  }

  void enqueue(Op& op) {
    drain(true, [&] { return state_.queue.has_room_for(op); });
    op.index = ++state_.ops;
    op.step = state_.step;
    state_.queue.push(op, thread_number());
    for (std::uint32_t slot = 0; slot < op.outputs.size(); ++slot) {
      op.outputs[slot].buffer->is_queued = true;
      if (op.outputs[slot].access != Access::allocated)
        op.outputs[slot].buffer->queued_writer = {op.index, slot};
    }
  }

  /// Ends the scope early, and acts on any fault or hit. That may run a debugger for any time.
  void unlock_and_respond(const Site* site, std::span<const Operand> inputs,
                          std::span<const Operand> outputs = {}) {
    if (std::ranges::none_of(state_.recordings, &Recording::has_alarm)) [[likely]] {
      return;
    }
    const Alarm alarm = state_.take_alarm();
    lock_.unlock();
    respond(alarm, site, inputs, outputs);
  }

 private:
  static State& instance() {
    static State* const state = [] {
      Symbols::instance();  // Its mutex is taken inside ours.
      pthread_atfork(nullptr, nullptr, [] { instance().restart_in_child(); });
      return new State;  // Never destroyed: other threads may run during exit.
    }();
    return *state;
  }

  State& state_;
  std::unique_lock<LightMutex> lock_;
  IeeeScope ieee_;
};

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
      state.enqueue(arrival);
    }
  }
  state.enqueue(op);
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

std::atomic<bool> detail::active = false;
std::atomic<bool> detail::open = false;
std::atomic<bool> detail::keeps_values = false;

void start(const Settings& settings) { Locked()->add_recording(settings); }

void finish(const std::filesystem::path& trace) {
  if (const auto callback = finishing_callback.load()) callback();
  Locked state;
  state.drain(true);
  state->finish_if([&](const Recording& recording) { return recording.settings().trace == trace; });
}

void finish_all() {
  if (const auto callback = finishing_callback.load()) callback();
  Locked state;
  state.drain(true);
  state->finish_if([](const Recording& /*recording*/) { return true; });
}

void flush() {
  Locked state;
  state.drain(true);
  for (Recording& recording : state->recordings) recording.flush();
  state.unlock_and_respond(nullptr, {});
}

void before_finishing(void (*callback)()) { finishing_callback = callback; }

bool is_watching() {
  return std::ranges::any_of(Locked()->recordings, [](const Recording& recording) {
    return !recording.settings().rules.empty();
  });
}

bool start_from_environment() {
  static const bool started = [] {
    const std::optional<Settings> settings = settings_from_environment();
    if (!settings) return false;
    start(*settings);
    std::atexit(finish_all);
    return true;
  }();
  return started;
}

void set_host(Host* host) { current_host = host; }

Host* host() { return current_host.load(std::memory_order_acquire); }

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

void name_source(std::int64_t rank_in_group) { Locked()->sequences.name_source(rank_in_group); }

void set_rank(std::int64_t rank) {
  const Locked state;
  state->process.rank = rank;
  for (Recording& recording : state->recordings) recording.write_progress();
}

void declare_replica(Buffer& buffer, std::int32_t lowest_rank) {
  const Locked state;
  buffer.replica_of = lowest_rank;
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
    return intern("ops that are captured into a CUDA graph");
  } catch (const Error& error) {
    return intern(std::string("tensors on the cuda device: ") + error.what());
  }
}

void observe(const Name* name, Role role, const View& tensor, const Place& place,
             const Summary* summary, const Name* op, std::int64_t replica_of) {
  StoredTensor stored{
      .name = name, .op = op, .role = role, .place = place, .replica_of = replica_of};
  stored.value = {
      tensor.dtype, tensor.shape, {}, summary != nullptr ? *summary : summarize(tensor)};
  Locked state;
  stored.index = ++state->ops;
  stored.step = state->step;
  if (role == Role::weight && tensor.data != nullptr && tensor.device.is_cpu())
    state->samples.measure(tensor, stored);
  state->process.trends.add(stored);
  for (Recording& recording : state->recordings) recording.write(stored, tensor);
  const Operand named{.view = tensor, .argument = name->text};
  state.unlock_and_respond(place.site, {}, {&named, 1});
}

void keep_weight(const Operand& weight) {
  const Locked state;
  for (Recording& recording : state->recordings) recording.keep_weight(weight);
}

void expect_named_outputs() {
  const Locked state;
  for (Recording& recording : state->recordings)
    recording.set_flag(&Progress::names_module_outputs);
}

void note_hit(const Hit& hit) {
  Locked state;
  for (Recording& recording : state->recordings) recording.note_hit(hit);
  state.unlock_and_respond(nullptr, {});
}

void absorb(Buffer& whole, const Buffer& part, std::int64_t offset) {
  const Locked state;
  if (part.writer.op > whole.writer.op) whole.writer = part.writer;
  whole.seen |= part.seen;
  if (part.taint == nullptr) return;
  for (Strand strand : part.taint->strands()) {
    for (Extent& extent : strand.extents)
      extent = {extent.begin + offset, std::min(extent.end, INT64_MAX - offset) + offset};
    add_strand(whole, std::move(strand));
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

void label(Buffer& buffer, Role role, const Name* name) {
  const Locked state;
  buffer.role = role;
  if (name != nullptr) buffer.name = name;
}

void note_unobserved(const Name* what, const Site* site) {
  const Locked state;
  for (Recording& recording : state->recordings) recording.note_unobserved(what, site);
}

void expect_steps() {
  const Locked state;
  state->has_steps = true;
  for (Recording& recording : state->recordings) recording.set_flag(&Progress::has_steps);
}

void complete_step(std::int64_t live_bytes) {
  expect_steps();
  std::optional<Hit> growth;
  {
    const Locked state;
    if (live_bytes >= 0) growth = state->growth.add(state->step, live_bytes);
    state->complete_step();
  }
  if (growth) note_hit(*growth);
}

void expect_scaled_gradients() { Locked()->tracker.expect_scaled_gradients(); }

bool take_bad_update() {
  drain();
  return Locked()->tracker.take_bad_update();
}

std::uint64_t latest_op() { return Locked()->ops; }

Buffer snapshot(const Buffer& buffer) {
  const Locked state;
  Buffer copy = buffer;
  if (buffer.queued_writer.op > buffer.writer.op) {
    copy.writer = buffer.queued_writer;
    copy.blank = false;
    copy.whole.reset();
  }
  return copy;
}

}  // namespace recorder
}  // namespace tensorblame
