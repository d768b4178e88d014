// Puts our kernels into PyTorch's dispatcher.
//
// They go under the BackendSelect key, which every thread has on, just above the device kernels. So
// they see what autograd, autocast, vmap and subclasses finally compute, and are not called at all
// for views and composites. The alternatives:
//   - RecordFunction boxes the arguments of views and nested calls too. On a small GPT-2 that alone
//     costs 10%, against 4% here.
//   - A fallback on a spare key must be switched on in each thread, and higher-order ops refuse
//     keys that they do not know.
#pragma once

namespace tensorblame::pytorch {

/// The kernels stay for good: another thread may be inside one at any time.
void register_kernels();

/// Catches up with operators that extensions have defined since. Nearly free if there are none.
void register_new_operators();

}  // namespace tensorblame::pytorch
