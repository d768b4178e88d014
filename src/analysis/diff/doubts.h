// Decides whether a diff with no divergence has seen enough to pass.
//
// A clean verdict is a promise: the candidate's results were compared with the reference's, and an
// error in them would have shown. Each way in which that can be untrue is a `Doubt`, and any doubt
// makes the verdict inconclusive. One that does not touch the promise is left to a note, since a
// needless alarm gets the tool switched off. So a port may end early on purpose, and may even crash
// once it has done all that the reference did.
#pragma once

#include "analysis/diff/results.h"

namespace tensorblame {

/// Fills in the diff's doubts, gravest first, and how far it got.
void add_doubts(Graph& reference, Graph& candidate, Results& results, const DiffOptions& options,
                Diff& diff);

}  // namespace tensorblame
