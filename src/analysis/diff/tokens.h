// Checks that two runs of a model read the same tokens, before anything is blamed on an op.
#pragma once

#include <set>

#include "analysis/diff/graph.h"

namespace tensorblame {

struct TokenCheck {
  /// The candidate's steps that read tokens which the reference did not: a warm-up, or generation
  /// that went further or another way.
  std::set<std::int64_t> foreign_steps;

  struct Mismatch {
    NodeId reference;
    NodeId candidate;
    std::string explanation;
    bool may_be_padding = false;  ///< The candidate only has more at the end.
  };
  std::optional<Mismatch> mismatch;
};

/// The tokens are the indices into the table with the most rows. It finds nothing without one.
TokenCheck check_tokens(Graph& reference, Graph& candidate);

}  // namespace tensorblame
