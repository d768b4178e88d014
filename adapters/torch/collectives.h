// Collectives and messages. DDP, FSDP, DTensor and the functional collectives all end in the
// operators of the c10d namespace, so those are the only ones that are watched.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>

namespace tensorblame::pytorch {

/// Empty unless the operator moves tensors between ranks.
std::optional<c10::KernelFunction> collective_kernel(const c10::OperatorHandle& handle);

}  // namespace tensorblame::pytorch
