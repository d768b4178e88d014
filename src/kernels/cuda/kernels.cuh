// The kernels only hand out shares and add them up. What a thread computes is in tally.h and
// shares.h.
#pragma once

#include <cub/block/block_reduce.cuh>

#include "kernels/cuda/backend.h"

namespace tensorblame::cuda {

/// Several jobs in one grid, each with its own run of blocks.
template <class Job, std::size_t Most>
struct Batch {
  std::array<Job, Most> jobs;
  std::array<int, Most + 1> first_block;
};
static_assert(sizeof(Batch<Plan, most_per_launch>) + 64 <= 4096,
              "the limit on a kernel's arguments");

/// Thread 0 gets the sum.
template <class Result>
__device__ Result add_across_block(const Result& share) {
  using Reduce = cub::BlockReduce<Result, threads_per_block>;
  __shared__ typename Reduce::TempStorage storage;
  const Result sum = Reduce(storage).Reduce(share, [](Result left, const Result& right) {
    left.add(right);
    return left;
  });
  __syncthreads();  // The storage is used again.
  return sum;
}

/// Past this multiprocessor's own cache, which does not see other blocks' writes.
template <class Result>
__device__ Result load_from_other_block(const Result* source) {
  std::array<long long, sizeof(Result) / 8> words;
#pragma unroll
  for (std::size_t i = 0; i < words.size(); ++i)
    words[i] = __ldcg(reinterpret_cast<const long long*>(source) + i);
  Result result;
  memcpy(&result, words.data(), sizeof result);
  return result;
}

/// The block of a job that finishes last adds up all of them, in their own order and not in that of
/// finishing. `finished` holds a zero for each job, before and after.
template <class Job, std::size_t Most, class Result>
__global__ void __launch_bounds__(threads_per_block, 2)
    reduce(const __grid_constant__ Batch<Job, Most> batch, Result* by_block, unsigned* finished,
           Result* results) {
  const int block = static_cast<int>(blockIdx.x);
  const int thread = static_cast<int>(threadIdx.x);
  int job = 0;
  while (block >= batch.first_block[job + 1]) ++job;
  const int first = batch.first_block[job];
  const int blocks = batch.first_block[job + 1] - first;
  const Worker worker{(block - first) * threads_per_block + thread, blocks * threads_per_block};
  const Result sum = add_across_block(share_of(batch.jobs[job], worker));
  if (blocks == 1) {
    if (thread == 0) results[job] = sum;
    return;
  }

  __shared__ bool is_last;
  if (thread == 0) {
    by_block[block] = sum;
    __threadfence();
    is_last = atomicInc(&finished[job], blocks - 1) == blocks - 1;  // It wraps to 0.
    __threadfence();
  }
  __syncthreads();
  if (!is_last) return;
  Result share = thread < blocks ? load_from_other_block(&by_block[first + thread]) : Result{};
  for (int i = thread + threads_per_block; i < blocks; i += threads_per_block)
    share.add(load_from_other_block(&by_block[first + i]));
  const Result total = add_across_block(share);
  if (thread == 0) results[job] = total;
}

__global__ void __launch_bounds__(threads_per_block)
    fill_buckets(const __grid_constant__ Plan plan, double* shares) {
  const Worker worker{blockIdx.x * threads_per_block + threadIdx.x, gridDim.x * threads_per_block};
  shares[worker.index] = bucket_share_of(plan, worker);
}

}  // namespace tensorblame::cuda
