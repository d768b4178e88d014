#include "tensorblame/recorder.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <list>

#include "analysis/blame/op_type.h"
#include "analysis/blame/tracker.h"
#include "kernels/float_mode.h"
#include "record/environment.h"
#include "record/recording.h"
#include "source/symbols.h"
#include "tensorblame/fork_safe_mutex.h"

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

std::uint32_t thread_number() {
  static std::atomic<std::uint32_t> threads = 0;
  thread_local const std::uint32_t number = threads++;
  return number;
}

/// Everything that the mutex guards. Tensors are summarised before it is taken.
struct State : Tracker::Listener {
  std::list<Recording> recordings;
  Tracker tracker{*this};
  std::uint64_t ops = 0;
  std::int64_t step = 0;
  bool has_steps = false;
  StoredOp stored;

  void born(const Origin& origin) override {
    for (Recording& recording : recordings) recording.casebook().born(origin);
  }

  void absorbed(const Origin& origin, const Name* by) override {
    for (Recording& recording : recordings) recording.casebook().absorbed(origin, by);
  }

  void harmed(const Link& link, const Harm& harm, Outcome outcome) override {
    bool printed = false;
    for (Recording& recording : recordings) {
      const Finding* finding = recording.casebook().harmed(link, harm, outcome);
      if (finding == nullptr || !recording.announce(*finding, !printed)) continue;
      printed = true;
      if (recording.settings().stop_at_fault) stop(recording.settings().trace);
    }
  }

  void sent(const Link& link, std::uint64_t fingerprint) override {
    for (Recording& recording : recordings) recording.note_handoff(link, fingerprint);
  }

  static void stop(const std::filesystem::path& trace) {
    close(creat((trace / stop_marker).c_str(), 0666));
    if (Host* runtime = host()) return runtime->stop();
    std::fflush(nullptr);
    std::_Exit(1);
  }

  void add_recording(const Settings& settings) {
    recordings.emplace_back(settings, ops);
    if (has_steps) recordings.back().note_steps();
  }

  template <class Predicate>
  void finish_if(Predicate is_chosen) {
    for (Recording& recording : recordings) {
      if (is_chosen(recording)) recording.finish();
    }
    recordings.remove_if(is_chosen);
    if (!recordings.empty()) return;
    detail::active = false;
    step = 0;
    has_steps = false;
    tracker.reset();
  }

  /// A forked child leaves its parent's streams alone, and starts its own.
  void restart_in_child() {
    for (const Recording& inherited : std::exchange(recordings, {})) {
      add_recording(inherited.settings());
    }
  }

  void store(const Op& op) {
    stored.index = op.index;
    stored.name = op.type->name;
    stored.place = op.place;
    stored.step = op.step;
    stored.thread = thread_number();
    stored.duration = op.duration;
    stored.failed = op.failed;
    stored.inputs.clear();
    for (const Operand& input : op.inputs) {
      if (input.buffer != nullptr && stored.inputs.size() < most_stored_inputs) {
        stored.inputs.push_back(input.buffer->writer);
      }
    }
    stored.outputs.resize(std::min(op.outputs.size(), most_stored_outputs));
    for (std::size_t slot = 0; slot < stored.outputs.size(); ++slot) {
      const Operand& output = op.outputs[slot];
      StoredOutput& kept = stored.outputs[slot];
      kept.dtype = output.view.dtype;
      kept.shape.assign(output.view.shape);
      kept.replaces = fills_buffer(output) ? ValueId{} : output.buffer->writer;
      kept.summary = output.summary;
    }
    for (Recording& recording : recordings) recording.write(stored, op.start);
  }
};

/// Locks the state for a scope.
class Locked {
 public:
  Locked() : state_(instance()), lock_(fork_safe_mutex<State>()) {}
  State* operator->() const { return &state_; }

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
  std::scoped_lock<LightMutex> lock_;
  IeeeScope ieee_;
};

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

std::atomic<bool> detail::active = false;

void start(const Settings& settings) {
  const Locked state;
  state->add_recording(settings);
  detail::active = true;
}

void finish(const std::filesystem::path& trace) {
  Locked()->finish_if(
      [&](const Recording& recording) { return recording.settings().trace == trace; });
}

void finish_all() {
  Locked()->finish_if([](const Recording& /*recording*/) { return true; });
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
  const Locked state;
  op.index = state->ops + 1;
  op.step = state->step;
  state->tracker.prepare(op);
}

void record(Op& op) {
  for (Operand& output : op.outputs) {
    output.summary =
        output.access == Access::allocated ? Summary{} : summarize(output.view, op.threads);
  }
  const Locked state;
  op.index = ++state->ops;
  op.step = state->step;
  if (is_manual_update(op)) op.place.phase = Phase::optimizer;
  state->store(op);
  state->tracker.observe(op);
  for (std::uint32_t slot = 0; slot < op.outputs.size(); ++slot) {
    Buffer& buffer = *op.outputs[slot].buffer;
    buffer.writer = {op.index, slot};
    buffer.phase = op.place.phase;
    buffer.dtype = op.outputs[slot].view.dtype;
  }
}

void reach(const Place& place, const Operand& tensor, Result result, const Name* by) {
  static const OpType* const input = op_type("input");
  const Locked state;
  const Op op{.type = input, .place = place, .index = state->ops, .step = state->step};
  state->tracker.reach(op, tensor, result, by);
}

void send(const Operand& tensor) { Locked()->tracker.send(tensor); }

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
  for (Recording& recording : state->recordings) recording.note_steps();
}

void complete_step() {
  expect_steps();
  ++Locked()->step;
}

void expect_scaled_gradients() { Locked()->tracker.expect_scaled_gradients(); }

bool take_bad_update() { return Locked()->tracker.take_bad_update(); }

std::uint64_t latest_op() { return Locked()->ops; }

Buffer snapshot(const Buffer& buffer) {
  const Locked state;
  return buffer;
}

}  // namespace recorder
}  // namespace tensorblame
