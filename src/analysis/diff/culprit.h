#pragma once

#include "analysis/diff/inquiry.h"

namespace tensorblame {

/// Fills in the first divergence of a finished inquiry, if there is one, with its explanation.
void name_culprit(Inquiry& inquiry, Diff& diff);

/// Why a tie fails.
std::string explanation_of(Inquiry& inquiry, const Tie& tie);

}  // namespace tensorblame
