// Pairs weights by value, and tells a rounded weight from a different one.
#pragma once

#include <map>

#include "analysis/diff/graph.h"
#include "analysis/diff/masks.h"
#include "analysis/diff/matcher.h"
#include "tensorblame/compare.h"

namespace tensorblame {

struct StoredCheck {
  Difference difference;
  double limit = 0;
  bool passes = false;
};

/// Whether two stored tensors, dense and of one shape, differ only by their types' rounding.
/// `mask_tolerance` is that of `without_masks`.
StoredCheck check_stored(const Tensor& reference, const Tensor& candidate, double epsilon,
                         double mask_tolerance = any_masks_agree);

struct WeightMatch {
  NodeId reference;
  NodeId candidate;
  Match match;
  StoredCheck check;
  std::optional<double> scale;  ///< Set if it fails, and would pass but for this factor.
};

class WeightMatcher {
 public:
  WeightMatcher(Graph& reference, Graph& candidate, Matcher& matcher)
      : reference_(reference), candidate_(candidate), matcher_(matcher) {}

  /// Null unless the two are alike in some layout. The result stays valid.
  const WeightMatch* match(NodeId reference, NodeId candidate);
  /// Learns in what order the candidate has the reference's rows, if that is how they differ.
  bool learn_order(NodeId reference, NodeId candidate);

 private:
  Graph& reference_;
  Graph& candidate_;
  Matcher& matcher_;
  std::map<std::pair<NodeId, NodeId>, const WeightMatch*> known_;
  std::list<WeightMatch> matches_;
};

}  // namespace tensorblame
