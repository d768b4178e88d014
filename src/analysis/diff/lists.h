#pragma once

#include "analysis/diff/partners.h"

namespace tensorblame {

/// Compares two sources that have no ops, such as checkpoints or stage dumps, tensor by tensor.
Diff diff_lists(Graph& reference, Graph& candidate, const Partners& partners,
                const DiffOptions& options, bool by_bounds);

}  // namespace tensorblame
