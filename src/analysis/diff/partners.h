// Pairs that are known without looking at values: by a map, by name, or by data flow.
#pragma once

#include "analysis/diff/diff.h"
#include "analysis/diff/graph.h"

namespace tensorblame {

struct Partner {
  NodeId reference;
  std::string_view paired_by;
};

struct Partners {
  std::vector<std::optional<Partner>> of_candidate;
  bool is_same_program = false;  ///< The two ran nearly the same ops.
};

/// Throws if an entry of the map names nothing.
Partners find_partners(Graph& reference, Graph& candidate, const DiffOptions& options);

}  // namespace tensorblame
