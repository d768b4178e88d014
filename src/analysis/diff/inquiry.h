// Goes through a candidate's nodes in order, tying each to the reference and judging it.
#pragma once

#include "analysis/diff/judge.h"
#include "analysis/diff/partners.h"
#include "analysis/diff/tokens.h"

namespace tensorblame {

struct Inquiry {
  Inquiry(Graph& reference, Graph& candidate, Partners partners, const DiffOptions& options);

  Graph& reference;
  Graph& candidate;
  Partners partners;
  TokenCheck tokens;
  Matcher matcher;
  WeightMatcher weights{reference, candidate, matcher};
  Ties ties{reference, candidate};
  Judge judge;
  /// Untied nodes that a passing tie vouches for, on each side.
  std::vector<bool> covered_in_reference;
  std::vector<bool> covered_in_candidate;
  /// Nodes that look like a wrong copy of their input, as any step inside a finer graph may.
  std::map<NodeId, Tie> guesses;

  std::optional<NodeId> stopped_at;

  /// Ties and judges all that it can.
  void run();
  bool is_compared(NodeId id) const;
  /// The nodes of the reference that it is most like, best first. Those in `replayed` are looked at
  /// with these values, and not as they were recorded.
  std::vector<std::pair<Tie, Match>> lookalikes(NodeId id, const std::vector<NodeId>& among,
                                                Matcher::Effort effort,
                                                const std::map<NodeId, Tensor>& replayed = {});
  /// With nothing to go by, the layout is plain, or has the same rows as the node's input had.
  std::optional<Alignment> assumed_alignment(NodeId ours, NodeId theirs) const;

 private:
  void tie_to_partner(NodeId id, const Partner& partner);
  std::optional<Judgement> judge_changed_input(NodeId ours, NodeId theirs);
  NodeSet earlier_steps(NodeId ours, NodeId theirs, const Ancestry& ancestry) const;
  std::map<NodeId, Tensor> replays_for(NodeId id, const Ancestry& ancestry,
                                       const std::vector<NodeId>& neighbourhood);
  void tie_by_value(NodeId id);
  std::vector<NodeSet> second_chances(const Tie& tie, const Ancestry& ancestry) const;
  bool learn_orders(const Ancestry& ancestry, const std::vector<NodeId>& neighbourhood);
  std::optional<Tie> tie_by_weight(NodeId id, const std::vector<NodeId>& neighbourhood);
  bool is_convincing(const Tie& tie, const NodeSet& dropped) const;
  NodeSet absorbed_suspects(Tie& tie);
  void accept(Tie tie, const NodeSet& dropped);
  void suspect(Tie tie, const NodeSet& dropped);
  void judge_results();
  void drop_steps_on_other_inputs();

  bool is_exact_;
  std::vector<NodeId> suspects_;
};

}  // namespace tensorblame
