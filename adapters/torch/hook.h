// What happens around each op that the dispatcher hands us.
#pragma once

#include <ATen/core/boxing/KernelFunction.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <memory>
#include <optional>

#include "call.h"
#include "operators.h"

namespace tensorblame::pytorch {

inline constexpr c10::DispatchKeySet below_our_kernels(c10::DispatchKeySet::FULL_AFTER,
                                                       c10::DispatchKey::BackendSelect);

template <class Kernel, class... Arguments>
c10::KernelFunction boxed(Arguments... arguments) {
  return c10::KernelFunction::makeFromBoxedKernel(
      c10::BoxedKernel::makeFromFunctor(std::make_unique<Kernel>(std::move(arguments)...)));
}

bool should_record();

/// Records an operator call that runs within its scope. If `returned` is not called, it threw.
class ActiveCall {
 public:
  /// The arguments must outlive it.
  ActiveCall(const Operator& op, Values arguments);
  ~ActiveCall();
  ActiveCall(const ActiveCall&) = delete;
  ActiveCall& operator=(const ActiveCall&) = delete;

  void returned(Values results) { end(results, false); }

 private:
  void end(Values results, bool failed);

  const Operator& op_;
  Call* call_ = nullptr;
  bool open_ = false;
  std::optional<std::uint64_t> ops_before_;
};

/// Runs an operator, and records it.
class RecordingKernel : public c10::OperatorKernel {
 public:
  /// `replaced` is the kernel that had this slot. Without one, the call goes on to the backend.
  RecordingKernel(std::shared_ptr<const Operator> op,
                  std::optional<c10::SafeKernelFunction> replaced)
      : op_(std::move(op)), replaced_(std::move(replaced)) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, c10::Stack* stack);

 private:
  void run(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, c10::Stack* stack) const;

  std::shared_ptr<const Operator> op_;
  std::optional<c10::SafeKernelFunction> replaced_;
};

/// Runs an operator on tensor subclasses, and notes it as unobserved if that reached no real data.
class SubclassKernel : public c10::OperatorKernel {
 public:
  explicit SubclassKernel(c10::SafeKernelFunction replaced) : replaced_(std::move(replaced)) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, c10::Stack* stack);

 private:
  c10::SafeKernelFunction replaced_;
};

/// The one op that `tolist` and `numpy` always call on the tensor that they read.
at::Tensor resolve_conj_kernel(const at::Tensor& tensor);

/// While one of these lives, this thread's ops are not recorded.
class Muted {
 public:
  Muted();
  ~Muted();
  Muted(const Muted&) = delete;
  Muted& operator=(const Muted&) = delete;

  static bool already();
};

void note_failure(const std::exception& error);

/// Runs our own code. If it fails the program goes on, and the trace says what it missed.
template <class Body>
bool guarded(Body body) {
  try {
    body();
    return true;
  } catch (const std::exception& error) {
    note_failure(error);
    return false;
  }
}

}  // namespace tensorblame::pytorch
