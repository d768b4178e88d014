// The pairs that have been made so far between two graphs.
#pragma once

#include <set>

#include "analysis/diff/diff.h"
#include "analysis/diff/weights.h"

namespace tensorblame {

struct Judgement {
  bool passes = false;
  bool is_impossible = false;  ///< The two cannot stand for each other, however alike they look.
  bool is_hidden = false;      ///< Masks keep the error from being measured, so no tie is made.
  Method method = Method::rounding;
  double total = 0;
  double own = 0;
  double limit = 0;
  std::optional<Difference> difference;
  const WeightMatch* wrong_weight = nullptr;  ///< It passes only with this weight of the candidate.
  std::vector<NodeId> computed;               ///< The reference's ops that it covers.
  std::vector<NodeId> stand_ins;              ///< The candidate's nodes that those were given.
  std::optional<Tensor> expected;             ///< Kept if it fails.
};

struct Tie {
  NodeId reference;
  NodeId candidate;
  Alignment alignment;
  std::string_view paired_by = "value";
  Judgement judgement;

  bool is_by_value() const { return paired_by == "value"; }
};

using NodeSet = std::set<NodeId>;

/// What a node of the candidate is computed from. Both lists are in order.
struct Ancestry {
  std::vector<NodeId> frontier;  ///< The nearest ancestors that are tied.
  std::vector<NodeId> span;      ///< Those in between, with the weights that they read.
};

class Ties {
 public:
  Ties(const Graph& reference, const Graph& candidate)
      : reference_(reference),
        candidate_(candidate),
        by_candidate_(candidate.size()),
        by_reference_(reference.size()) {}

  const Tie* of(NodeId candidate) const { return by_candidate_[candidate].get(); }
  /// The candidate's nodes that are tied to this one, in order.
  const std::vector<NodeId>& to(NodeId reference) const { return by_reference_[reference]; }
  void add(Tie tie);
  void remove(NodeId candidate);

  /// The nodes in `dropped` are taken as not tied.
  Ancestry ancestry(NodeId candidate, const NodeSet& dropped = {}) const;
  /// `first`, and the tied ancestors of `last` that are computed from it. Empty if `last` is not.
  NodeSet between(NodeId first, NodeId last) const;
  /// The reference's nodes that follow closely on the frontier's partners, nearest first. With no
  /// frontier or no edges, that is all of them.
  std::vector<NodeId> neighbourhood(const Ancestry& ancestry) const;

 private:
  const Graph& reference_;
  const Graph& candidate_;
  std::vector<std::unique_ptr<Tie>> by_candidate_;
  std::vector<std::vector<NodeId>> by_reference_;
};

Pair pair_of(const Graph& reference, const Graph& candidate, const Tie& tie);

}  // namespace tensorblame
