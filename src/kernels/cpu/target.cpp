#include "kernels/cpu/target.h"

#include <atomic>

namespace tensorblame::cpu {
namespace {

Target best_target() {
#if defined(__x86_64__)
  // Every feature that hwy/ops/set_macros-inl.h turns on for the target.
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2") &&
                    __builtin_cpu_supports("pclmul") && __builtin_cpu_supports("aes");
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw");
  // F16C, which older Clang cannot ask for, is on every CPU that has AVX2.
  if (avx2) return avx512 ? Target::avx512 : Target::avx2;
#endif
  return Target::baseline;
}

// Before this initialiser has run, the value is the baseline, which is always safe.
std::atomic<Target> active = best_target();

}  // namespace

std::string_view name(Target target) {
  if (target == Target::avx512) return "AVX-512";
  if (target == Target::avx2) return "AVX2";
#if defined(__x86_64__)
  return "SSE2";
#else
  return "NEON";
#endif
}

std::vector<Target> supported_targets() {
  std::vector<Target> targets;
  for (const Target target : {Target::baseline, Target::avx2, Target::avx512}) {
    if (target <= best_target()) targets.push_back(target);
  }
  return targets;
}

Target active_target() { return active.load(std::memory_order_relaxed); }

void use_target(Target target) { active.store(target, std::memory_order_relaxed); }

}  // namespace tensorblame::cpu
