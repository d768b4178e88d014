#include "analysis/diff/culprit.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/diff/arrays.h"
#include "analysis/diff/explain.h"

namespace tensorblame {
namespace {

std::string name_of(const Node& node) {
  return node.is_weight && !node.aliases.empty() ? node.aliases.front() : node.item.name;
}

std::vector<NodeId> weights_of(const Graph& graph, NodeId id) {
  std::vector<NodeId> weights;
  std::ranges::copy_if(graph[id].inputs, std::back_inserter(weights), [&](NodeId input) {
    return graph[input].is_weight && graph[input].size >= 16 && graph[input].is_float();
  });
  return weights;
}

std::string different_weights(Inquiry& inquiry, NodeId ours, NodeId theirs,
                              const Alignment& alignment) {
  const Node& weight = inquiry.candidate[theirs];
  const std::string start =
      fmt::format("different {}: {}", weight.is_weight ? "weights" : "inputs", name_of(weight));
  for (NodeId other = 0; other < inquiry.reference.size(); ++other) {
    const Node& node = inquiry.reference[other];
    const WeightMatch* match =
        node.is_weight && node.size == weight.size ? inquiry.weights.match(other, theirs) : nullptr;
    if (match != nullptr && match->check.passes && inquiry.candidate.summary(theirs).std > 0)
      return fmt::format("{} holds the reference's {}, where {} was expected", start, name_of(node),
                         name_of(inquiry.reference[ours]));
  }
  return fmt::format("{} against {}: {}", start, name_of(inquiry.reference[ours]),
                     explain(alignment.of_reference(inquiry.reference.values(ours)),
                             alignment.of_candidate(inquiry.candidate.values(theirs))));
}

class Search {
 public:
  explicit Search(Inquiry& inquiry)
      : inquiry_(inquiry),
        reference_(inquiry.reference),
        candidate_(inquiry.candidate),
        ties_(inquiry.ties) {}

  /// A node at fault, and the failing tie that showed it, if one did.
  struct Finding {
    NodeId node;
    const Tie* witness;
  };

  std::optional<Finding> first_finding() {
    std::optional<Finding> first;
    for (NodeId id = 0; id < candidate_.size() && !first; ++id) {
      if (const Tie* tie = ties_.of(id); tie != nullptr && !tie->judgement.passes)
        first = {at_fault_for(*tie), tie};
    }
    if (inquiry_.partners.is_same_program || !reference_.has_edges()) return first;
    // After a gross error nothing may look like the reference again.
    for (NodeId id = 0; id < (first ? first->node : candidate_.size()); ++id) {
      if (!is_open(id) || feeds_tie(id)) continue;
      if (const auto guess = inquiry_.guesses.find(id);
          guess != inquiry_.guesses.end() && is_near_copy(guess->second))
        return Finding{at_fault_for(guess->second), &guess->second};
      if (candidate_.reads_weight(id) && weighted_counterpart(id)) {
        const std::vector<NodeId> open = open_span(id);
        return Finding{open.empty() ? id : open.front(), nullptr};
      }
    }
    return first;
  }

  /// The untied nodes before this one that nothing vouches for, if the candidate computes them.
  std::vector<NodeId> open_span(NodeId id) const {
    std::vector<NodeId> open;
    if (!reference_.has_edges()) return open;
    for (const NodeId earlier : ties_.ancestry(id).span) {
      const bool follows_data = std::ranges::any_of(candidate_[earlier].inputs, [&](NodeId input) {
        return ties_.of(input) != nullptr ||
               (candidate_[input].is_weight && candidate_[input].size >= 16) ||
               is_data_.contains(input);
      });
      if (follows_data) is_data_.insert(earlier);
      if (follows_data && is_open(earlier)) open.push_back(earlier);
    }
    return open;
  }

  /// The op of the reference that an untied node most likely stands for.
  std::optional<Tie> counterpart(NodeId id, const Tie* witness) {
    const Ancestry ancestry = ties_.ancestry(id);
    std::vector<NodeId> options;
    std::ranges::copy_if(
        ties_.neighbourhood(ancestry), std::back_inserter(options), [&](NodeId other) {
          return is_unexplained(other) &&
                 (witness == nullptr || std::ranges::count(witness->judgement.computed, other) > 0);
        });
    if (const auto weighted = weighted_counterpart(id)) options = {*weighted};
    std::optional<std::pair<Tie, Match>> best;
    for (const auto effort : {Matcher::Effort::axes, Matcher::Effort::orders}) {
      for (const auto& entry : candidate_[id].item.values != nullptr
                                   ? inquiry_.lookalikes(id, options, effort)
                                   : decltype(inquiry_.lookalikes(id, options, effort))()) {
        if (entry.second.is_similar() && (!best || entry.second.distance < best->second.distance))
          best = entry;
      }
    }
    if (best) return best->first;
    for (const NodeId other : options) {
      if (const auto alignment = assumed_alignment(other, id, ancestry);
          alignment && (witness == nullptr || candidate_.reads_weight(id)))
        return Tie{other, id, *alignment};
    }
    return std::nullopt;
  }

 private:
  bool is_open(NodeId id) const {
    const Node& node = candidate_[id];
    return ties_.of(id) == nullptr && !inquiry_.covered_in_candidate[id] &&
           inquiry_.is_compared(id) && node.is_float() && !node.is_leaf &&
           (!node.moves || candidate_.reads_weight(id));
  }

  bool is_unexplained(NodeId id) const {
    return ties_.to(id).empty() && !inquiry_.covered_in_reference[id] && !reference_[id].is_leaf &&
           !reference_[id].is_ignored;
  }

  bool feeds_tie(NodeId id) {
    if (feeds_tie_.empty()) {
      feeds_tie_.resize(candidate_.size());
      for (NodeId later = candidate_.size(); later-- > 0;) {
        for (const NodeId input : candidate_[later].inputs)
          feeds_tie_[input] = feeds_tie_[input] || feeds_tie_[later] ||
                              (ties_.of(later) != nullptr && ties_.of(later)->judgement.passes);
      }
    }
    return feeds_tie_[id] && !candidate_.reads_weight(id);
  }

  /// A last op that changes a result a little is a fault. One that makes something else of it, such
  /// as a softmax, has only gone on where the reference stopped.
  bool is_near_copy(const Tie& guess) const {
    const Judgement& judgement = guess.judgement;
    return candidate_[guess.candidate].readers.empty() && judgement.difference &&
           (judgement.own < 0.3 || judgement.difference->cosine > 0.999) &&
           candidate_[guess.candidate].stem.find("max") == std::string::npos;
  }

  /// An op of the reference that nothing accounts for, with a weight like this node's.
  std::optional<NodeId> weighted_counterpart(NodeId id) {
    std::optional<NodeId> of_same_size;
    const std::vector<NodeId> neighbourhood = ties_.neighbourhood(ties_.ancestry(id));
    for (const NodeId theirs : weights_of(candidate_, id)) {
      for (const NodeId other : neighbourhood) {
        if (!is_unexplained(other) && std::ranges::all_of(ties_.to(other), [&](NodeId x) {
              return ties_.of(x)->judgement.passes;
            }))
          continue;
        for (const NodeId ours : weights_of(reference_, other)) {
          if (inquiry_.weights.match(ours, theirs) != nullptr) return other;
          if (!of_same_size && reference_[ours].size == candidate_[theirs].size)
            of_same_size = other;
        }
      }
    }
    return of_same_size;
  }

  /// With nothing to go by, the layout is plain, or has the same rows as the node's input had.
  std::optional<Alignment> assumed_alignment(NodeId ours, NodeId theirs,
                                             const Ancestry& ancestry) const {
    const Node& whole = reference_[ours];
    const Node& part = candidate_[theirs];
    if (whole.size == part.size) return Alignment::plain(whole.item.shape, part.item.shape);
    const Walk* rows = ancestry.frontier.empty()
                           ? nullptr
                           : &ties_.of(ancestry.frontier.back())->alignment.reference;
    if (rows == nullptr || rows->length == 0) return std::nullopt;
    Alignment alignment = Alignment::plain({part.size}, part.item.shape);
    alignment.reference = {
        {part.size}, {1}, rows->start * part.size / rows->length, rows->start, rows->length};
    return alignment.reference.offset + part.size <= whole.size ? std::optional(alignment)
                                                                : std::nullopt;
  }

  NodeId at_fault_for(const Tie& witness) {
    const Node& node = candidate_[witness.candidate];
    if (node.is_weight && !node.readers.empty()) return node.readers.front();
    std::vector<NodeId> open = open_span(witness.candidate);
    open.push_back(witness.candidate);
    for (const NodeId id : open) {
      for (const NodeId theirs : weights_of(candidate_, id)) {
        const WeightMatch* wrong = witness.judgement.wrong_weight;
        if (wrong != nullptr ? wrong->candidate == theirs : is_stranger(theirs, witness)) return id;
      }
    }
    return open.front();
  }

  /// Whether the witness's ops read a weight of this size, and none that is like this one.
  bool is_stranger(NodeId theirs, const Tie& witness) {
    bool has_same_size = false;
    for (const NodeId id : witness.judgement.computed) {
      for (const NodeId ours : weights_of(reference_, id)) {
        const WeightMatch* match = inquiry_.weights.match(ours, theirs);
        if (match != nullptr && match->check.passes) return false;
        has_same_size |= reference_[ours].size == candidate_[theirs].size;
      }
    }
    return has_same_size && ties_.of(theirs) == nullptr;
  }

  Inquiry& inquiry_;
  Graph& reference_;
  Graph& candidate_;
  const Ties& ties_;
  std::vector<bool> feeds_tie_;
  mutable NodeSet is_data_;
};

/// The fault, if it lies in a weight that `node` reads.
std::string weight_explanation(Inquiry& inquiry, NodeId node, const Tie& tie) {
  for (const NodeId theirs : weights_of(inquiry.candidate, node)) {
    if (inquiry.ties.of(theirs) != nullptr || inquiry.candidate[theirs].item.values == nullptr)
      continue;
    std::optional<NodeId> stranger;
    const WeightMatch* same = nullptr;
    for (const NodeId id : tie.judgement.computed) {
      for (const NodeId ours : weights_of(inquiry.reference, id)) {
        const WeightMatch* match = inquiry.weights.match(ours, theirs);
        if (match != nullptr && match->check.passes) same = match;
        if (inquiry.reference[ours].size == inquiry.candidate[theirs].size &&
            inquiry.reference[ours].item.values != nullptr && (!stranger || match != nullptr))
          stranger = ours;
      }
    }
    const Dims& shape = inquiry.candidate[theirs].item.shape;
    if (same == nullptr && stranger) {
      const WeightMatch* like = inquiry.weights.match(*stranger, theirs);
      return different_weights(
          inquiry, *stranger, theirs,
          like != nullptr ? like->match.alignment
                          : Alignment::plain(inquiry.reference[*stranger].item.shape, shape));
    }
    if (same == nullptr || shape.size() != 2 ||
        same->match.alignment.size() != inquiry.reference[same->reference].size ||
        same->match.alignment.size() != inquiry.candidate[theirs].size)
      continue;
    // The right numbers, perhaps used the wrong way round.
    std::array ways{Alignment::plain(inquiry.reference[same->reference].item.shape, shape),
                    Alignment()};
    ways[1] = ways[0];
    ways[1].candidate = {{shape[1], shape[0]}, {1, shape[1]}};
    ways[1].is_transposed = true;
    for (const Alignment& way : ways) {
      if (!inquiry.judge.passes_with(tie, same->reference, {theirs, &way})) continue;
      const auto& order = same->match.alignment.order;
      return fmt::format("the weight {} is {}", name_of(inquiry.candidate[theirs]),
                         order != nullptr ? order->description : "transposed");
    }
  }
  return {};
}

}  // namespace

std::string explanation_of(Inquiry& inquiry, const Tie& tie) {
  const Judgement& judgement = tie.judgement;
  if (const WeightMatch* wrong = judgement.wrong_weight)
    return different_weights(inquiry, wrong->reference, wrong->candidate, wrong->match.alignment);
  const Node& node = inquiry.candidate[tie.candidate];
  if (draws_random_numbers(node)) return "different random numbers: are both runs seeded alike?";

  std::string account;
  if (judgement.expected) {
    account = explain(*judgement.expected,
                      tie.alignment.of_candidate(inquiry.candidate.values(tie.candidate)));
  } else {
    const Summary& ours = inquiry.reference.summary(tie.reference);
    const Summary& theirs = inquiry.candidate.summary(tie.candidate);
    const double scale = theirs.norm() / ours.norm();
    const double offset = theirs.mean - ours.mean;
    account = std::isinf(judgement.total) && ours.non_finite() != theirs.non_finite()
                  ? "NaN or Inf on one side only"
              : std::abs(offset) > 0.8 * judgement.total * inquiry.reference.rms(tie.reference) &&
                      std::abs(theirs.std - ours.std) < std::abs(offset) / 4
                  ? fmt::format("offset {:+.3g}", offset)
              : std::abs(scale - 1) > 0.6 * judgement.total
                  ? fmt::format("scale {:.3g}", scale)
                  : "an error whose pattern only values would show";
  }
  const bool is_given = inquiry.candidate.has_edges() && node.inputs.empty() &&
                        (node.item.id != 0) && (node.is_leaf || node.stem == "lift_fresh");
  if (node.is_weight && node.inputs.empty())
    return fmt::format("different weights: {}: {}", name_of(node), account);
  return is_given ? "different inputs: " + account : account;
}

void name_culprit(Inquiry& inquiry, Diff& diff) {
  Search search(inquiry);
  const auto finding = search.first_finding();
  const auto& mismatch = inquiry.tokens.mismatch;
  if (mismatch && (!mismatch->may_be_padding || (finding && finding->witness == nullptr))) {
    diff.first = {side_of(inquiry.reference[mismatch->reference].item),
                  side_of(inquiry.candidate[mismatch->candidate].item), Status::diverged,
                  Method::bits, "value"};
    diff.first->explanation = mismatch->explanation;
    return;
  }
  if (mismatch) diff.notes.push_back(mismatch->explanation + "; the rest is taken to be padding");
  if (!finding) return;

  const auto [node, witness] = *finding;
  std::optional<Tie> tie;
  if (witness == nullptr || (witness->candidate != node && !inquiry.partners.is_same_program &&
                             inquiry.ties.of(node) == nullptr))
    tie = search.counterpart(node, witness);
  if (tie && (witness == nullptr || tie->reference != witness->reference)) {
    tie->judgement = inquiry.judge.judge(*tie);
    if (tie->judgement.passes) tie.reset();
  } else {
    tie.reset();
  }
  if (!tie && witness != nullptr) tie = *witness;

  if (tie) {
    diff.first = pair_of(inquiry.reference, inquiry.candidate, *tie);
    const std::string in_weight =
        tie->judgement.wrong_weight == nullptr ? weight_explanation(inquiry, node, *tie) : "";
    diff.first->explanation = in_weight.empty() ? explanation_of(inquiry, *tie) : in_weight;
    if (const Tie* reader = inquiry.ties.of(node); reader != nullptr)
      diff.first->reference = side_of(inquiry.reference[reader->reference].item);
  } else {
    diff.first = {.status = Status::diverged,
                  .paired_by = "value",
                  .explanation = "nothing in the reference is like it"};
  }
  diff.first->candidate = side_of(inquiry.candidate[node].item);

  const bool is_pinned =
      tie && (tie->candidate == node || inquiry.candidate[tie->candidate].is_weight ||
              diff.first->explanation.starts_with("different weights"));
  if (witness != nullptr && !is_pinned) {
    std::vector<NodeId> others = search.open_span(witness->candidate);
    others.push_back(witness->candidate);
    for (const NodeId id : others) {
      if (id != node) diff.span.push_back(side_of(inquiry.candidate[id].item));
    }
  }
  for (const NodeId id : inquiry.ties.ancestry(node).frontier) {
    if (!inquiry.candidate[node].is_leaf)
      diff.inputs.push_back(pair_of(inquiry.reference, inquiry.candidate, *inquiry.ties.of(id)));
  }
}

}  // namespace tensorblame
