#include "thread_team.h"

#include <ATen/Config.h>
#include <ATen/Parallel.h>
#include <dlfcn.h>
#include <pthread.h>

#include "tensors.h"

namespace tensorblame::pytorch {
namespace {

/// Twice the size above which PyTorch's elementwise kernels use their team.
constexpr std::int64_t surely_parallel_size = 1 << 16;

/// The size of this thread's team when an op last used it, or 0.
thread_local int team_size = 0;

/// Only the thread that forked lives on in a child, and its team does not.
const int forgets_at_fork = pthread_atfork(nullptr, nullptr, [] { team_size = 0; });

}  // namespace

void note_parallel_op(const at::Tensor& result) {
  const c10::TensorImpl& impl = *result.unsafeGetTensorImpl();
  const bool is_dense = result.defined() && !is_wrapper(result) && impl.is_cpu() &&
                        impl.layout() == at::kStrided && !impl.is_nested() &&
                        !impl.is_quantized() && !result._is_zerotensor();
  if (AT_PARALLEL_OPENMP && is_dense && impl.numel() >= surely_parallel_size)
    team_size = at::get_num_threads();
}

Threads intra_op_threads() {
  // This entry point is in every OpenMP runtime, and is all that at::parallel_for compiles to.
  using Parallel = void (*)(void (*)(void*), void*, unsigned, unsigned);
  static const auto parallel = reinterpret_cast<Parallel>(dlsym(RTLD_DEFAULT, "GOMP_parallel"));
  if (parallel == nullptr || team_size <= 1 || team_size != at::get_num_threads())
    return {.count = 1};
  // A team of the usual size is reused, where one of another size would be rebuilt.
  const Threads::Pool pool = [](void (*work)(void*), void* context, unsigned /*count*/) {
    parallel(work, context, team_size, 0);
  };
  return {static_cast<unsigned>(team_size), pool};
}

}  // namespace tensorblame::pytorch
