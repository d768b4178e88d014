// Borrows PyTorch's OpenMP threads to read large tensors, and never starts them.
//
// Those threads spin after each op, so they are free, and threads of our own would fight them for
// the cores. But starting them changes the program. A forked child hangs at its first parallel op
// if its parent had a team, and a team keeps the affinity and float modes that it started with.
// So a thread uses its team only once one of the program's own ops has, in this very process.
#pragma once

#include <ATen/core/Tensor.h>

#include "tensorblame/summary.h"

namespace tensorblame::pytorch {

/// Call with the result of an op that spreads any large dense tensor over all the threads.
void note_parallel_op(const at::Tensor& result);

/// The calling thread's team, or just that thread.
Threads intra_op_threads();

}  // namespace tensorblame::pytorch
