// Describes the op at which a NaN or Inf appears, and decides its cause.
#pragma once

#include "analysis/blame/lineage.h"

namespace tensorblame {

/// An op as a step on a path. `element` is the first bad one of that kind to come this way.
Hop make_hop(const Op& op, const Operand& output, Kind kind, const Dims& element);

/// What each input held where `element` was computed from it.
std::vector<Reading> take_readings(const Op& op, const Operand& output, const Dims& element);

Origin make_origin(Cause cause, Hop birth);

/// For an element that was computed from finite inputs.
Origin computed_origin(const Op& op, const Operand& output, Kind kind, const Dims& element);

/// For bad values that were found in a tensor and that no op was seen to write. `summary` is the
/// tensor's, and `op` is the op that brought it in or first read it.
Origin found_origin(const Op& op, const Operand& tensor, const Summary& summary, Kind kind);

/// Whether an op's Inf is a division by zero or its like, and not an overflow.
bool has_pole(std::string_view stem, const Hop& hop);

/// Tells equal tensors from others, across processes, by their summaries.
std::uint64_t fingerprint(const Summary& summary);

}  // namespace tensorblame
