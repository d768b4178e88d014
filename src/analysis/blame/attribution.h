// Works out which input, if any, each bad element of an op's output came from.
#pragma once

#include <functional>
#include <vector>

#include "analysis/blame/taint.h"

namespace tensorblame {

/// Accounts for bad values that were found in an input with no history, by adding strands to it.
using Adopt = std::function<void(const Operand&)>;

/// The strands for an output that holds NaN or Inf, oldest first. A strand whose origin is not yet
/// `observed` is a birth.
std::vector<Strand> attribute(const Op& op, const Operand& output, const Adopt& adopt);

/// Calls `visit(lineage, kind)` for the bad values in `part` of an operand. Returns false if some
/// of them have no history.
bool for_each_lineage(const Operand& operand, const View& part, Kinds kinds,
                      const std::function<void(const Lineage&, Kind)>& visit);

/// Whether the op writes some elements of this output and leaves the others as they were.
bool is_patched(const Op& op, const Operand& output);

}  // namespace tensorblame
