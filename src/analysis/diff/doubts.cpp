#include "analysis/diff/doubts.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/diff/masks.h"

namespace tensorblame {
namespace {

/// Real bugs, such as a wrong RoPE base, fit under a limit above this. Replay stays below it even
/// at 4 bits, where it has to take a weight's rounding on trust.
constexpr double loosest_limit = 0.35;
/// A pair that was measured to be this close did not need its limit, however loose.
constexpr double close_pair = 0.05;
/// A result that is this close bounds the harm of every op before it. bfloat16 stays within it.
constexpr double close_result = 0.1;
/// Weights are a quarter of a checkpoint that also has Adam's moments and an average.
constexpr double least_paired_share = 0.2;

std::string percent(double share) {
  return share < 0.1 ? fmt::format("{:.2g}%", 100 * share) : fmt::format("{:.0f}%", 100 * share);
}

/// Whether the pair passed only because its limit would let nearly anything pass.
bool is_blind(const Pair& pair) {
  if (!(pair.limit > loosest_limit)) return false;
  // Statistics give only the least that the error can be, and without a replay its own part is a
  // guess.
  if (pair.method == Method::statistics) return pair.rel_error > 0;
  return (pair.method == Method::replay ? pair.own_error : pair.rel_error) > close_pair;
}

struct WeightCount {
  double elements = 0;
  double paired = 0;
  std::optional<NodeId> unpaired_matrix;  ///< The first that is no mask, which converters drop.
};

WeightCount count_weights(Graph& graph, const Tails& tails) {
  WeightCount count;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!node.is_weight || node.is_ignored) continue;
    count.elements += static_cast<double>(node.size);
    count.paired += tails.is_paired(id) ? static_cast<double>(node.size) : 0;
    if (tails.is_paired(id) || !node.is_matrix() || count.unpaired_matrix) continue;
    const Summary& values = graph.summary(id);
    if (!has_mask(values) && !(values.min == 0 && values.max == 1)) count.unpaired_matrix = id;
  }
  return count;
}

class Doubter {
 public:
  Doubter(Graph& reference, Graph& candidate, Results& results, Diff& diff)
      : reference_(reference), candidate_(candidate), results_(results), diff_(diff) {}

  void check_runs() {
    const bool are_both_cut =
        reference_.losses().is_cut_short() && candidate_.losses().is_cut_short();
    check_run("candidate", candidate_, are_both_cut || results_.reference_tails().goes_on());
    check_run("reference", reference_, are_both_cut || results_.candidate_tails().goes_on());
  }

  void check_skipped(std::string_view side, const Graph& graph, const Graph& other) {
    std::set<std::string> names = graph.losses().unread_tensors;
    for (NodeId id = 0; id < other.size(); ++id) {
      if (graph.losses().skipped.contains(other[id].item.name)) names.insert(other[id].item.name);
    }
    if (names.empty()) return;
    add(Doubt::Kind::unread_tensors,
        fmt::format("{}{} could not be read in the {}", *names.begin(),
                    names.size() > 1 ? fmt::format(" and {} more", names.size() - 1) : "", side),
        "save it in a type that can be read, or list the tensors that matter in `--tolerances`");
  }

  /// A checkpoint has no result, so each of its weights matters as much as any other.
  bool compares_weights() const {
    return (reference_.is_checkpoint() || candidate_.is_checkpoint()) &&
           std::ranges::all_of(diff_.pairs, [&](const Pair& pair) {
             return reference_[pair.reference_node].is_weight &&
                    candidate_[pair.candidate_node].is_weight;
           });
  }

  void check_weights() {
    constexpr std::string_view remedy =
        "`--all` lists the unpaired tensors: pair them with `--map`, or list those that matter in "
        "`--tolerances`";
    const WeightCount reference = count_weights(reference_, results_.reference_tails());
    const WeightCount candidate = count_weights(candidate_, results_.candidate_tails());
    for (const auto& [side, count] :
         {std::pair("candidate", candidate), std::pair("reference", reference)}) {
      if (count.paired >= least_paired_share * count.elements) continue;
      return add(Doubt::Kind::few_pairs,
                 fmt::format("only {} of the {}'s elements could be paired",
                             percent(count.paired / count.elements), side),
                 remedy);
    }
    if (!reference.unpaired_matrix || !candidate.unpaired_matrix) return;
    add(Doubt::Kind::few_pairs,
        fmt::format("each side has a matrix that is like none of the other's: {} in the reference, "
                    "and {} in the candidate",
                    reference_[*reference.unpaired_matrix].item.name,
                    candidate_[*candidate.unpaired_matrix].item.name),
        remedy);
  }

  void check_result() {
    const auto unchecked = results_.first_unchecked();
    if (!unchecked) return;
    const Item& item = candidate_[*unchecked].item;
    add(Doubt::Kind::unchecked_result,
        fmt::format("the candidate's result was not checked: from {} on, nothing in the reference "
                    "stands for it",
                    item.name),
        item.values == nullptr || !reference_.has_values()
            ? "record both sides with `--level values`, and keep their results"
        : results_.reference_tails().goes_on() || results_.follows_stall(*unchecked)
            ? "look at that op, which may be wrong. If it is right, pair the results with `--map`"
            : "record the reference as far as the candidate goes, or stop the candidate earlier",
        side_of(item));
  }

  void check_limits() {
    // For each node, the first blind pair that it is computed from, or is.
    std::vector<const Pair*> blind(candidate_.size());
    for (const Pair& pair : diff_.pairs)
      blind[pair.candidate_node] = is_blind(pair) ? &pair : nullptr;
    const auto inherit = [&](NodeId id, NodeId input) {
      if (blind[input] != nullptr && (blind[id] == nullptr || blind[input] < blind[id]))
        blind[id] = blind[input];
    };
    for (NodeId id = 1; id < candidate_.size(); ++id) {
      for (const NodeId input : candidate_[id].inputs) inherit(id, input);
      if (!candidate_.has_edges()) inherit(id, id - 1);
    }
    for (const Pair* output : results_.output_pairs()) {
      const Pair* cause = is_blind(*output) ? output : blind[output->candidate_node];
      if (cause == nullptr || (cause != output && output->rel_error <= close_result)) continue;
      return add(Doubt::Kind::loose_limit,
                 fmt::format("{} is {}{} off, and that may be a fault or rounding: an error "
                             "of up to {} would have passed {}",
                             output->candidate.name,
                             output->method == Method::statistics ? "at least " : "",
                             percent(output->rel_error), percent(cause->limit),
                             cause == output ? "there" : "at " + cause->candidate.name),
                 cause->method == Method::replay
                     ? "compare a candidate of higher precision, such as f16"
                     : "record with `--level values` against a PyTorch reference, whose ops are "
                       "replayed, or compare two runs of higher precision",
                 cause->candidate);
    }
  }

 private:
  void add(Doubt::Kind kind, std::string reason, std::string_view remedy,
           std::optional<Side> at = {}) {
    diff_.doubts.push_back({kind, std::move(reason), std::string(remedy), std::move(at)});
  }

  void check_run(std::string_view side, const Graph& graph, bool has_missed_work) {
    const Losses& losses = graph.losses();
    const std::string interruption = fmt::format("the {} {}", side, losses.interruption);
    if (losses.is_cut_short() && has_missed_work) {
      add(Doubt::Kind::cut_short, interruption,
          losses.is_running ? "wait for it to end, and compare again"
                            : "find out why it stopped, and record it again");
    } else if (losses.is_cut_short()) {
      diff_.notes.push_back(interruption + ", but it had done all that the other side did");
    }
    if (losses.has_unrecorded_work)
      add(Doubt::Kind::unrecorded, fmt::format("some of the {}'s work is not in its trace", side),
          "mend what was not observed, and record it again");
    if (losses.ops_dropped > 0 && !has_checked_update())
      add(Doubt::Kind::unrecorded,
          fmt::format("the {}'s first {} ops were dropped from its trace", side,
                      losses.ops_dropped),
          "record it again with a larger `--budget`, and without `--last`");
  }

  /// Weights carry what went wrong in any earlier step, so they vouch for ops that were dropped.
  bool has_checked_update() const {
    return std::ranges::any_of(diff_.pairs, [&](const Pair& pair) {
      return candidate_[pair.candidate_node].item.is_update;
    });
  }

  Graph& reference_;
  Graph& candidate_;
  Results& results_;
  Diff& diff_;
};

}  // namespace

void add_doubts(Graph& reference, Graph& candidate, Results& results, const DiffOptions& options,
                Diff& diff) {
  Doubter doubter(reference, candidate, results, diff);
  doubter.check_runs();
  const bool compares_weights = doubter.compares_weights();
  if (!compares_weights) diff.reach = results.reach();
  // A tolerance file says just what must be checked, and how closely.
  if (options.tolerances && !options.tolerances->empty()) return;
  doubter.check_skipped("candidate", candidate, reference);
  doubter.check_skipped("reference", reference, candidate);
  if (compares_weights) return doubter.check_weights();
  doubter.check_result();
  if (!diff.by_bounds && !options.exact) doubter.check_limits();
}

}  // namespace tensorblame
