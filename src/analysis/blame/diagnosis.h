// Puts the cause of a birth into words.
#pragma once

#include <string>

#include "source/finding.h"

namespace tensorblame {

struct Diagnosis {
  std::string cause;
  std::string remedy;  ///< Empty if there is no usual one.
};

Diagnosis diagnose(Cause cause, const Hop& birth);

/// The birth's usual remedy, unless the rest of the path shows a better one.
std::string remedy_for(const Finding& finding);

/// What a user would call the op: "sqrt", for "aten::sqrt" and for "SqrtBackward0".
std::string plain_op_name(const Hop& hop);

/// "self[3, 2] = 0, other = 1e-08". Empty if the hop has no readings.
std::string describe_readings(const Hop& hop);

/// "[3, :]" for an index with a whole axis, and nothing for a scalar's.
std::string format_index(const Dims& index);

}  // namespace tensorblame
