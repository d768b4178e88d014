#pragma once

#include <string>

#include "call.h"

namespace tensorblame::pytorch {

/// An op and its arguments as JSON, from which it can be run again. `pending` has its inputs, and
/// `index` says which op of a per-index call it is. Empty if some argument cannot be written.
std::string call_text(const Operator& op, Values arguments, std::size_t index,
                      const PendingOp& pending);

}  // namespace tensorblame::pytorch
