// Errors and limits from sketches and summaries, for where ops cannot be replayed.
#pragma once

#include "analysis/diff/graph.h"

namespace tensorblame {

/// The relative L2 error by the two sketches, or else the least that the summaries allow. Empty
/// if the two differ, and masks hide by how much.
std::optional<double> estimate_error(Graph& reference, NodeId reference_id, Graph& candidate,
                                     NodeId candidate_id);

/// The most relative error that a node's op should make of inputs that are each off by `inherited`.
double grown_error(Graph& graph, NodeId id, double inherited);

}  // namespace tensorblame
