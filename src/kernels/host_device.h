#pragma once

/// Marks a function that the CUDA kernels share with the CPU.
#ifdef __CUDACC__
#define TENSORBLAME_SHARED __host__ __device__
#else
#define TENSORBLAME_SHARED
#endif

#ifdef __CUDA_ARCH__
#define TENSORBLAME_UNROLL _Pragma("unroll")
#define TENSORBLAME_KEEP_ROLLED _Pragma("unroll 1")
#else
#define TENSORBLAME_UNROLL
#define TENSORBLAME_KEEP_ROLLED
#endif
