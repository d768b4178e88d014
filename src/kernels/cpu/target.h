// Chooses among the instruction sets that the CPU kernels are compiled for.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace tensorblame::cpu {

enum class Target : std::uint8_t { baseline, avx2, avx512 };

/// "AVX-512", "AVX2", or the baseline's name: "SSE2" or "NEON".
std::string_view name(Target target);

/// The targets that this CPU can run, fastest last.
std::vector<Target> supported_targets();

Target active_target();

/// For tests and benchmarks. The target must be a supported one.
void use_target(Target target);

}  // namespace tensorblame::cpu

/// The active target's copy of a function that was compiled through Highway's foreach_target.h.
/// Highway's own dispatch needs its shared library, of which a host may have loaded another
/// version.
#if defined(__x86_64__)
#define TENSORBLAME_DISPATCH(function)                                                          \
  (::tensorblame::cpu::active_target() == ::tensorblame::cpu::Target::avx512 ? N_AVX3::function \
   : ::tensorblame::cpu::active_target() == ::tensorblame::cpu::Target::avx2                    \
       ? N_AVX2::function                                                                       \
       : HWY_STATIC_DISPATCH(function))
#else
#define TENSORBLAME_DISPATCH(function) HWY_STATIC_DISPATCH(function)
#endif
