#pragma once

#include "analysis/blame/verdict.h"
#include "source/source.h"

namespace tensorblame {

/// The verdict on any source. Another tool's dump does not say which values were results, so there
/// a NaN or Inf is a fault if it lasts until nothing more reads it.
Verdict make_verdict(const Source& source);

}  // namespace tensorblame
