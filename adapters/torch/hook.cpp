#include "hook.h"

#include <ATen/Parallel.h>
#include <ATen/ops/resolve_conj_native.h>
#include <sys/prctl.h>

#include <array>
#include <deque>
#include <exception>

#include "call.h"
#include "places.h"
#include "registration.h"
#include "tensors.h"

namespace tensorblame::pytorch {
namespace {

/// Plain data, so that the calls inside an op are dismissed without any set-up.
struct ThreadFlags {
  int muted = 0;
  std::size_t depth = 0;
  std::uint64_t calls = 0;
  bool is_known = false;  ///< Not to be one of Gloo's workers.
};
thread_local ThreadFlags flags;

/// Gloo's workers move a collective's data with ops of their own. They also run the program's
/// callbacks, as DDP's communication hooks have.
[[gnu::noinline]] bool is_backends_own_op() {
  std::array<char, 16> name{};
  prctl(PR_GET_NAME, name.data());
  flags.is_known = !std::string_view(name.data()).starts_with("pt_gloo");
  if (flags.is_known) return false;
  Host* host = recorder::host();
  bool runs_the_program = false;
  guarded([&] { runs_the_program = host != nullptr && host->locate(Host::Query::op).has_frames; });
  return !runs_the_program;
}

}  // namespace

bool should_record() {
  // A kernel's worker threads call ops of their own, which belong to the kernel.
  return recorder::active() && flags.muted == 0 && !at::in_parallel_region() &&
         (flags.is_known || !is_backends_own_op());
}

ActiveCall::ActiveCall(const Operator& op, Values arguments) : op_(op) {
  thread_local std::deque<Call> calls;
  ThreadFlags& thread = flags;
  if (thread.depth == calls.size()) calls.emplace_back();
  call_ = &calls[thread.depth++];
  ++thread.calls;
  ++thread.muted;
  open_ = guarded([&] {
    register_new_operators();
    if (!op.is_builtin) ops_before_ = recorder::latest_op();
    call_->begin(op, place_of_op(), arguments);
  });
  // What a built-in op calls is its own business. An extension's calls are seen.
  if (!op.is_builtin) --thread.muted;
}

void ActiveCall::end(Values results, bool failed) {
  if (!std::exchange(open_, false) || !recorder::active()) return;
  const Muted while_recording;
  guarded([&] { call_->end(results, failed, ops_before_); });
}

ActiveCall::~ActiveCall() {
  end({}, true);
  ThreadFlags& thread = flags;
  if (op_.is_builtin) --thread.muted;
  --thread.depth;
}

void RecordingKernel::operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys,
                                 c10::Stack* stack) {
  if (!should_record() || op_->is_retired) return run(handle, keys, stack);
  // The arguments are on top of the stack, from which the kernel drops them.
  const c10::SmallVector<c10::IValue, 8> arguments(stack->end() - std::ssize(op_->parameters),
                                                   stack->end());
  ActiveCall call(*op_, Values(arguments.data(), arguments.size()));
  run(handle, keys, stack);
  call.returned(Values(stack->data(), stack->size()));
}

void RecordingKernel::run(const c10::OperatorHandle& handle, c10::DispatchKeySet keys,
                          c10::Stack* stack) const {
  if (replaced_) return replaced_->callBoxed(handle, keys, stack);
  handle.redispatchBoxed(keys & below_our_kernels, stack);
}

void SubclassKernel::operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys,
                                c10::Stack* stack) {
  const std::uint64_t calls_before = flags.calls;
  replaced_.callBoxed(handle, keys, stack);
  if (flags.calls != calls_before || !should_record()) return;
  guarded([] { note_unreadable(hidden_tensors(), current_place().site); });
}

at::Tensor resolve_conj_kernel(const at::Tensor& tensor) {
  // Backward formulas call it too, and a subclass has no values of its own to leave.
  if (should_record() && !in_backward() && !is_wrapper(tensor)) {
    const Muted while_recording;
    guarded([&] {
      static const OpType* const type = op_type("aten::resolve_conj");
      thread_local PendingOp pending;
      pending.begin(type, current_place());
      pending.read(tensor, "self");
      pending.prepare();
      pending.finish(now(), 0, false);
    });
  }
  return at::native::resolve_conj(tensor);
}

Muted::Muted() { ++flags.muted; }
Muted::~Muted() { --flags.muted; }
bool Muted::already() { return flags.muted > 0; }

void note_failure(const std::exception& error) {
  const std::string_view what = error.what();
  recorder::note_unobserved(
      intern("an op that could not be recorded: " + std::string(what.substr(0, what.find('\n')))),
      nullptr, Missed::op);
}

}  // namespace tensorblame::pytorch
