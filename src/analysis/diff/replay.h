// Runs a stretch of the reference's ops again, on the candidate's values.
#pragma once

#include <map>

#include "analysis/diff/alignment.h"
#include "analysis/diff/noise.h"
#include "analysis/diff/worker.h"

namespace tensorblame {

/// A node of the candidate that stands in for all or part of a node of the reference.
struct Overlay {
  NodeId candidate;
  const Alignment* alignment;
  double scale = 1;  ///< What it is multiplied by first.
};

/// The reference's nodes that one of them is computed from, back to those with a stand-in.
struct Stretch {
  NodeId target = 0;
  std::vector<NodeId> nodes;                        ///< In order. The target is the last.
  std::map<NodeId, std::vector<Overlay>> overlays;  ///< Later ones lie over earlier ones.
  std::vector<NodeId> computed;                     ///< Those of `nodes` whose ops are run.
  bool is_too_long = false;
};

Stretch stretch_to(const Graph& reference, NodeId target,
                   const std::function<std::vector<Overlay>(NodeId)>& overlays_of);

/// What an op read at one of its inputs, as it was recorded.
Tensor recorded_input(Graph& graph, const Read& read);

class Replayer {
 public:
  Replayer(Graph& reference, Graph& candidate, std::filesystem::path python)
      : reference_(reference), candidate_(candidate), worker_(std::move(python)) {}

  /// The target's values, computed in float32 or better. With `noise`, each step is also rounded as
  /// the candidate may have, at random. Throws `ReplayError`.
  Tensor run(const Stretch& stretch, const Precision* noise = nullptr, std::uint64_t seed = 0);

 private:
  class Run;

  Graph& reference_;
  Graph& candidate_;
  Worker worker_;
  /// Weights are costly to rearrange, and the next few replays mostly need the same ones.
  std::map<std::tuple<NodeId, NodeId, const Alignment*, double>, Tensor> weights_;
};

}  // namespace tensorblame
