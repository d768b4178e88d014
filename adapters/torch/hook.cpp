// RecordFunction is PyTorch's supported way in, and reaches threads that Python does not know of.
// A fallback on a borrowed dispatch key would cost a little less, but any release may claim the key.
#include "hook.h"

#include <ATen/Parallel.h>
#include <ATen/record_function.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <deque>
#include <exception>

#include "call.h"
#include "places.h"

namespace tensorblame::pytorch {
namespace {

/// An operator call that has started and not ended.
struct Frame {
  const at::RecordFunction* event = nullptr;
  const Operator* op = nullptr;
  Treatment treatment = Treatment::ignored;
  std::optional<Place> place;  ///< Shared with the ops that it calls, if no Python lies between.
  bool called_by_op = false;
  int exceptions = 0;
  std::uint64_t ops_before = 0;
  Call call;
};

struct ThreadState {
  std::deque<Frame> frames;
  std::size_t depth = 0;
};

// Plain values, so that the many calls inside a leaf are dismissed without any set-up.
thread_local int muted = 0;
thread_local const at::RecordFunction* muted_by = nullptr;

ThreadState& thread_state() {
  thread_local ThreadState state;
  return state;
}

Treatment treatment_now(const Operator& op, const Frame& frame, Values arguments) {
  if (op.treatment != Treatment::leaf && op.treatment != Treatment::ignored) return op.treatment;
  // PyTorch reads scalars for its own use too, and those never reach the program.
  if (op.exports && frame.called_by_op) return Treatment::ignored;
  if (op.has_autocast && !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCPU)) {
    return Treatment::composite;
  }
  if (!has_wrapper(arguments)) return op.treatment;
  return op.treatment == Treatment::leaf ? Treatment::custom : Treatment::composite;
}

void begin_operator(const at::RecordFunction& event, const Operator& op) {
  // A boxed call shows the interpreter's whole stack, with the arguments on top.
  const Values stack = event.inputs();
  if (stack.size() < op.parameters.size()) return;
  const Values arguments = stack.slice(stack.size() - op.parameters.size());

  ThreadState& state = thread_state();
  if (state.depth == state.frames.size()) state.frames.emplace_back();
  Frame& frame = state.frames[state.depth];
  Frame* parent = state.depth > 0 ? &state.frames[state.depth - 1] : nullptr;
  const bool inside_composite = parent != nullptr && parent->treatment == Treatment::composite;
  frame.called_by_op = inside_composite && (!parent->op->exports || parent->called_by_op);
  frame.treatment = treatment_now(op, frame, arguments);
  frame.place = inside_composite ? parent->place : std::nullopt;
  const bool records = frame.treatment == Treatment::leaf || frame.treatment == Treatment::custom;
  const bool makes_node = event.seqNr() >= 0 && frame.treatment != Treatment::composite;
  if (!frame.place && (records || makes_node)) {
    frame.place = current_place();
    if (inside_composite) parent->place = frame.place;
  }
  if (event.seqNr() >= 0 && frame.place) remember_forward(event.seqNr(), *frame.place);
  if (records) {
    frame.exceptions = std::uncaught_exceptions();
    if (frame.treatment == Treatment::custom) frame.ops_before = recorder::latest_op();
    frame.call.begin(op, *frame.place, arguments);
  }
  frame.event = &event;
  frame.op = &op;
  ++state.depth;
  if (frame.treatment == Treatment::leaf || frame.treatment == Treatment::ignored) {
    ++muted;
    muted_by = &event;
  }
}

std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction& event) {
  // A kernel's worker threads call ops of their own, which belong to the kernel.
  if (muted > 0 || !recorder::active() || at::in_parallel_region()) return nullptr;
  const Muted while_recording;
  try {
    if (const Operator* op = operator_of(event)) {
      begin_operator(event, *op);
    } else if (event.seqNr() >= 0) {
      remember_forward(event.seqNr(), current_place());  // A custom autograd Function.
    }
  } catch (...) {
    note_current_exception();
  }
  return nullptr;
}

void on_end(const at::RecordFunction& event, at::ObserverContext* /*context*/) {
  if (muted_by == &event) {
    muted_by = nullptr;
    --muted;
  }
  if (muted > 0) return;
  ThreadState& state = thread_state();
  if (state.depth == 0 || state.frames[state.depth - 1].event != &event) return;
  Frame& frame = state.frames[--state.depth];
  if (frame.treatment != Treatment::leaf && frame.treatment != Treatment::custom) return;
  const Muted while_recording;
  try {
    const bool is_custom = frame.treatment == Treatment::custom;
    frame.call.end(Values(event.outputs().data(), event.outputs().size()),
                   std::uncaught_exceptions() > frame.exceptions,
                   is_custom ? std::optional(frame.ops_before) : std::nullopt);
  } catch (...) {
    frame.call.abandon();
    note_current_exception();
  }
}

/// torch.optim wraps each step in a scope named "Optimizer.step#Adam.step".
constexpr std::string_view step_scope = "Optimizer.step#";

std::unique_ptr<at::ObserverContext> on_scope_start(const at::RecordFunction& event) {
  std::string_view name = event.name();
  if (!name.starts_with(step_scope)) return nullptr;
  name.remove_prefix(step_scope.size());
  OptimizerStep& step = optimizer_step();
  if (step.depth++ == 0) step.ops_before = recorder::latest_op();
  step.optimizer = intern(name.substr(0, name.find('.')));
  recorder::expect_steps();
  return nullptr;
}

void on_scope_end(const at::RecordFunction& event, at::ObserverContext* /*context*/) {
  if (std::string_view(event.name()).starts_with(step_scope)) --optimizer_step().depth;
}

std::vector<at::CallbackHandle> callbacks;

}  // namespace

void install_hook() {
  if (!callbacks.empty()) return;
  callbacks = {at::addGlobalCallback(at::RecordFunctionCallback(on_start, on_end)
                                         .needsInputs(true)
                                         .needsOutputs(true)
                                         .scopes({at::RecordScope::FUNCTION})),
               at::addGlobalCallback(at::RecordFunctionCallback(on_scope_start, on_scope_end)
                                         .scopes({at::RecordScope::USER_SCOPE}))};
}

void remove_hook() {
  for (const at::CallbackHandle handle : std::exchange(callbacks, {})) at::removeCallback(handle);
}

Muted::Muted() { ++muted; }
Muted::~Muted() { --muted; }
bool Muted::already() { return muted > 0; }

void note_current_exception() noexcept {
  try {
    try {
      throw;
    } catch (const std::exception& error) {
      const std::string_view what = error.what();
      recorder::note_unobserved(
          intern("an op that could not be recorded: " + std::string(what.substr(0, what.find('\n')))),
          nullptr);
    }
  } catch (...) {
    // Out of memory, most likely. Nothing can be noted, and nothing may be thrown at the program.
  }
}

}  // namespace tensorblame::pytorch
