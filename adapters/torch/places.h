// Works out the line, module and phase of the op that a thread is running.
#pragma once

#include <cstdint>
#include <string_view>

#include "tensorblame/place.h"
#include "tensors.h"

namespace tensorblame::pytorch {

Place current_place();

/// The same, for an op that is starting. The autograd nodes made since this thread's last op are
/// remembered as being from here, for when they run.
Place place_of_op();

bool in_backward();

/// Notes tensors that could not be read, unless they are the stand-ins that a compiler traces with.
void note_unreadable(const Unreadable& tensor, const Site* site);

/// The step of an optimizer, which may wrap others.
struct OptimizerStep {
  const Name* optimizer = nullptr;
  int depth = 0;
  std::uint64_t ops_before = 0;
};

/// Starts following optimizer steps.
void watch_optimizer_steps();

/// This thread's. Its depth is 0 outside any step.
OptimizerStep& optimizer_step();

}  // namespace tensorblame::pytorch
