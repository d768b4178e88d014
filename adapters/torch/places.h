// Works out the line, module and phase of the op that a thread is running.
#pragma once

#include <cstdint>
#include <string_view>

#include "tensorblame/place.h"

namespace tensorblame::pytorch {

Place current_place();

/// Remembers where the autograd node with this sequence number is made, for when it runs.
void remember_forward(std::int64_t sequence_number, const Place& place);

bool in_backward();

/// The step of an optimizer, which may wrap others.
struct OptimizerStep {
  const Name* optimizer = nullptr;
  int depth = 0;
  std::uint64_t ops_before = 0;
};

/// This thread's. Its depth is 0 outside any step.
OptimizerStep& optimizer_step();

}  // namespace tensorblame::pytorch
