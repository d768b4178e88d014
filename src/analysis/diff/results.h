// Asks whether a candidate's results were checked, once no pair has diverged.
//
// Pairs show only that what was paired is right. If pairing stalls, or a last op makes something of
// the result that nothing in the reference is like, then every pair passes and the port is wrong.
// So this looks at what is left over at the end of each side, as `Tails` describes it.
#pragma once

#include "analysis/diff/diff.h"
#include "analysis/diff/tails.h"

namespace tensorblame {

class Results {
 public:
  /// Of `diff`, only the pairs and the steps that were left out are read.
  Results(Graph& reference, Graph& candidate, const Diff& diff);

  /// A last op that only wipes, scales, negates or shifts a result that was right until then.
  std::optional<Pair> spoiling_op();
  /// The first of the candidate's ops that bears on a result, and that no pair vouches for.
  std::optional<NodeId> first_unchecked();
  /// Whether a node's last pair is one from which the reference went on to others.
  bool follows_stall(NodeId id) const;
  /// The pairs that stand for the model's outputs: its last products, before any weight is updated.
  std::vector<const Pair*> output_pairs() const;
  /// Empty if the pairs go on to the reference's end.
  std::optional<Reach> reach() const;

  const Tails& reference_tails() const { return reference_tails_; }
  const Tails& candidate_tails() const { return candidate_tails_; }

 private:
  void leave_out_repeats(const std::set<std::int64_t>& steps_left_out);
  const Pair& pair_at(NodeId id) const;
  bool reference_has(auto is_wanted) const;
  bool is_like_reference_constant(NodeId id);
  bool has_rival(NodeId id) const;
  bool chooses_otherwise(NodeId id);
  bool slices_what_is_pooled(NodeId id) const;
  std::optional<Pair> compare_with_end(NodeId id);

  Graph& reference_;
  Graph& candidate_;
  const std::vector<Pair>& pairs_;
  Tails reference_tails_;
  Tails candidate_tails_;
  std::vector<bool> is_left_out_;
  std::vector<bool> was_checked_before_;  ///< The same op, in another step or call.
};

}  // namespace tensorblame
