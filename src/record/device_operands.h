// Operands on a GPU, for the few events that are recorded at once and not queued.
#pragma once

#include "tensorblame/event.h"

namespace tensorblame {

inline bool is_on_device(const Operand& operand) {
  return operand.buffer != nullptr && !operand.view.device.is_cpu();
}
bool touches_device(const Op& op);
/// Whether all that it writes is on one stream of one GPU.
bool writes_to_one_stream(const Op& op);

/// Waits for the streams of its inputs, from which a copy to the host may still be under way.
void wait_for_inputs(Op& op);
/// Points an operand at a copy on the host if it is `needed`, and otherwise marks it as lost.
void bring_or_lose(Operand& operand, bool needed);

}  // namespace tensorblame
