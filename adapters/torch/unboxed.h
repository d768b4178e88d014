// Boxing a call's arguments and unboxing them again costs as much as all the rest of recording a
// small op. So the commonest ops, and those that most kernels call, get typed kernels.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>

#include "operators.h"

namespace tensorblame::pytorch {

/// Empty unless the operator is one of those.
std::optional<c10::KernelFunction> unboxed_kernel(const c10::OperatorHandle& handle,
                                                  const std::shared_ptr<const Operator>& op);

}  // namespace tensorblame::pytorch
