// Tells an op's own error from inherited error and from rounding.
#pragma once

#include "analysis/diff/replay.h"
#include "analysis/diff/ties.h"

namespace tensorblame {

class Judge {
 public:
  Judge(Graph& reference, Graph& candidate, const Ties& ties, WeightMatcher& weights,
        const DiffOptions& options);

  /// The nodes in `dropped` are taken as not tied, so that the ops behind them are judged too.
  Judgement judge(const Tie& tie, const NodeSet& dropped = {});
  /// What a node of the reference comes to on the inputs of one of the candidate's. Empty unless it
  /// is a few ops away from them, and takes no more weights.
  std::optional<Tensor> replayed(NodeId reference, NodeId candidate, const NodeSet& dropped = {});
  /// Whether the two nodes can stand for each other at all.
  bool is_possible(NodeId reference, NodeId candidate);
  /// Whether the tie would pass if the candidate used one of its weights in this layout.
  bool passes_with(const Tie& tie, NodeId reference_weight, Overlay weight);

  /// Why replays failed, and how often.
  const std::map<std::string, std::int64_t>& replay_failures() const { return replay_failures_; }

 private:
  struct Case;

  Case open_case(const Tie& tie, const NodeSet& dropped);
  void measure_total(const Tie& tie, Judgement& judgement);
  void judge_stored(const Tie& tie, Judgement& judgement);
  void judge_by_growth(const Case& context, Judgement& judgement);
  void judge_by_replay(Case& context, Judgement& judgement);
  void replay_once(const Case& context, Judgement& judgement);
  bool takes_more_weights(const Case& context) const;
  void lay_weights(Case& context);
  std::vector<const WeightMatch*> match_weights(const Case& context);

  Graph& reference_;
  Graph& candidate_;
  const Ties& ties_;
  WeightMatcher& weights_;
  const DiffOptions& options_;
  Precision stated_precision_;
  Replayer replayer_;
  std::map<std::string, std::int64_t> replay_failures_;
  double worst_so_far_ = 0;
};

/// Bit for bit, for dense tensors.
bool has_same_bits(const Tensor& reference, const Tensor& candidate);

}  // namespace tensorblame
