// The data of the charts that run over steps. Neighbouring steps and layers share a cell where
// there are many, and a cell shows the worst of them.
#pragma once

#include "analysis/flow.h"
#include "view/index.h"
#include "view/query.h"

namespace tensorblame::view {

/// Layers, or ranks, against steps. `kind` is activations, ops, backward, weights, gradients,
/// updates or ranks.
void write_grid(JsonWriter& json, const Index& index, std::span<const LayerFlow> flow,
                const Query& query);

/// One statistic of the tensors called `name` against steps, or with no name, the norm of all
/// gradients.
void write_curve(JsonWriter& json, const Index& index, std::span<const LayerFlow> flow,
                 const Query& query);

}  // namespace tensorblame::view
