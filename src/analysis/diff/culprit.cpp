#include "analysis/diff/culprit.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/diff/explain.h"
#include "analysis/diff/masks.h"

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
  const WeightMatch* match = inquiry.weights.match(ours, theirs);
  if (match != nullptr && match->scale)
    return fmt::format("{} against {}: {}", start, name_of(inquiry.reference[ours]),
                       scale_text(*match->scale));
  return fmt::format("{} against {}: {}", start, name_of(inquiry.reference[ours]),
                     explain(alignment.of_reference(inquiry.reference.values(ours)),
                             alignment.of_candidate(inquiry.candidate.values(theirs))));
}

bool is_all_mask(const Summary& values) { return values.neg_inf == values.count; }

bool is_spoilt(Graph& graph, NodeId id) {
  if (graph[id].is_ignored || !graph[id].is_float() || !graph[id].item.known.health) return false;
  const Summary& values = graph.summary(id);
  return values.nan > 0 || values.pos_inf > 0 || values.finite() == 0;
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
    const std::vector<NodeId> witnessed =
        first ? open_span(first->witness->candidate) : std::vector<NodeId>();
    // After a gross error nothing may look like the reference again.
    for (NodeId id = 0; id < (first ? first->node : candidate_.size()); ++id) {
      if (!is_open(id) || feeds_tie(id) || std::ranges::binary_search(witnessed, id)) continue;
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

  /// A node that makes NaN or Inf of its data is like nothing, and so is never tied. Returns
  /// the first, unless the reference has such values too or `finding` says more.
  std::optional<NodeId> first_spoilt(const std::optional<Finding>& finding) {
    const auto is_tied = [&](NodeId input) { return ties_.of(input) != nullptr; };
    const auto holds_data = [&](NodeId input) {
      return candidate_[input].is_float() && candidate_.summary(input).std > 0;
    };
    const auto qualifies = [&](NodeId id) {
      if (!inquiry_.is_compared(id) || is_tied(id) || !is_spoilt(candidate_, id)) return false;
      if (!candidate_.has_edges()) return !is_all_mask(candidate_.summary(id));
      return is_open(id) && std::ranges::any_of(candidate_[id].inputs, holds_data) &&
             !feeds_tie(id);
    };
    NodeId id = 0;
    while (id < candidate_.size() && !qualifies(id)) ++id;
    if (id == candidate_.size() || inquiry_.partners.is_same_program) return std::nullopt;
    for (NodeId other = 0; other < reference_.size(); ++other) {
      if (is_spoilt(reference_, other) && !is_all_mask(reference_.summary(other)))
        return std::nullopt;
    }
    if (!finding || id < finding->node) return id;
    // A product stays a suspect for as long as its bias has not been added.
    const std::vector<NodeId>& inputs = candidate_[id].inputs;
    const bool adds_bad_bias =
        candidate_[id].stem == "add" && std::ranges::contains(inputs, finding->node) &&
        std::ranges::any_of(inputs,
                            [&](NodeId x) { return !is_tied(x) && is_spoilt(candidate_, x); });
    return adds_bad_bias ? std::optional(id) : std::nullopt;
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
                 (witness == nullptr || std::ranges::contains(witness->judgement.computed, other));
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
      const bool is_akin = witness == nullptr || candidate_.reads_weight(id) ||
                           candidate_[id].stem == reference_[other].stem;
      if (const auto alignment = inquiry_.assumed_alignment(other, id); alignment && is_akin)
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
    return candidate_[guess.candidate].readers.empty() && !candidate_.losses().is_cut_short() &&
           !reference_.losses().is_cut_short() && judgement.difference &&
           (judgement.own < 0.3 || judgement.difference->cosine > 0.999) &&
           !candidate_[guess.candidate].stem.contains("max");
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
        if (!reference_.reads_weight(other) || !inquiry_.judge.is_possible(other, id)) continue;
        for (const NodeId ours : weights_of(reference_, other)) {
          if (inquiry_.weights.match(ours, theirs) != nullptr) return other;
          if (!of_same_size && reference_[ours].size == candidate_[theirs].size)
            of_same_size = other;
        }
      }
    }
    return of_same_size;
  }

  NodeId at_fault_for(const Tie& witness) {
    std::vector<NodeId> open = open_span(witness.candidate);
    open.push_back(witness.candidate);
    for (const NodeId id : open) {
      for (const NodeId theirs : weights_of(candidate_, id)) {
        const WeightMatch* wrong = witness.judgement.wrong_weight;
        if (wrong != nullptr ? wrong->candidate == theirs : is_stranger(theirs, witness)) return id;
      }
    }
    // A plain scaling of its input is mostly one that the reference does inside a later op.
    const auto is_scaling = [&](NodeId id) {
      const auto guess = inquiry_.guesses.find(id);
      return id != witness.candidate && guess != inquiry_.guesses.end() &&
             guess->second.judgement.expected &&
             compare_unmasked(*guess->second.judgement.expected,
                              guess->second.alignment.of_candidate(candidate_.values(id)))
                     .cosine > 0.9999;
    };
    const bool is_off_by_scale =
        witness.judgement.expected && explanation_of(inquiry_, witness).starts_with("scale");
    return is_off_by_scale ? open.front() : *std::ranges::find_if_not(open, is_scaling);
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
      Alignment way = like != nullptr
                          ? like->match.alignment
                          : Alignment::plain(inquiry.reference[*stranger].item.shape, shape);
      // With a normalisation folded into it, a weight differs and is not at fault for that.
      const bool is_folded = like != nullptr && tie.judgement.method == Method::replay &&
                             !inquiry.judge.passes_with(tie, *stranger, {theirs, &way});
      if (!is_folded) return different_weights(inquiry, *stranger, theirs, way);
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

/// The fault, if the node reads another tensor than the reference's op does.
std::string wiring_explanation(const Inquiry& inquiry, const Tie& tie) {
  const auto without = [&](const std::vector<NodeId>& nodes, const std::vector<NodeId>& others) {
    return std::ranges::find_if(nodes, [&](NodeId id) {
      return std::ranges::none_of(others, [&](NodeId other) {
        return inquiry.ties.of(other)->reference == inquiry.ties.of(id)->reference;
      });
    });
  };
  const std::vector<NodeId> read = inquiry.ties.ancestry(tie.candidate).frontier;
  std::vector<NodeId> needed = tie.judgement.stand_ins;
  std::erase_if(needed,
                [&](NodeId id) { return id == tie.candidate || inquiry.ties.of(id) == nullptr; });
  const auto extra = without(read, needed);
  const auto missing = without(needed, read);
  if (tie.judgement.computed.size() != 1 || extra == read.end() || missing == needed.end() ||
      inquiry.candidate[tie.candidate].is_leaf)
    return {};
  return fmt::format("it reads {} where the reference reads {}", name_of(inquiry.candidate[*extra]),
                     name_of(inquiry.candidate[*missing]));
}

/// A weight that went wrong before the model ran is shown at the op that uses it, which has a
/// module.
bool show_at_reader(const Inquiry& inquiry, NodeId node, Pair& first) {
  const Graph& graph = inquiry.candidate;
  const Item& origin = graph[node].item;
  for (NodeId id = node;
       !graph[id].readers.empty() && (graph[id].item.module.empty() || graph[id].is_leaf);
       id = graph[id].readers.front()) {
    const NodeId reader = graph[id].readers.front();
    const Tie* tie = inquiry.ties.of(reader);
    const bool is_use = graph[id].is_weight &&
                        (graph[id].is_leaf || !graph[reader].item.module.empty()) &&
                        !graph[reader].is_weight;
    if (!is_use || tie == nullptr || graph[reader].item.step != origin.step) continue;
    constexpr std::string_view prefix = "different weights: ";
    const std::string account =
        first.explanation.substr(first.explanation.starts_with(prefix) ? prefix.size() : 0);
    first.explanation = fmt::format("{}{}: {}", prefix, name_of(graph[id]), account);
    if (!origin.file.empty() && !graph[node].is_leaf)
      first.explanation += fmt::format(", from {} at {}:{}", origin.name, origin.file, origin.line);
    first.reference = side_of(inquiry.reference[tie->reference].item);
    first.candidate = side_of(graph[reader].item);
    return true;
  }
  return false;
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
    // Of a tensor that is nearly constant, only the spread tells an offset from a scale.
    const bool keeps_spread =
        std::abs(theirs.std - ours.std) <=
        std::min(std::abs(offset) / 4, std::abs(theirs.std - scale * ours.std));
    if (std::isinf(judgement.total) && ours.non_finite() != theirs.non_finite()) {
      account = "NaN or Inf on one side only";
    } else if (keeps_spread &&
               std::abs(offset) > 0.8 * judgement.total * inquiry.reference.rms(tie.reference)) {
      account = fmt::format("offset {:+.3g}", offset);
    } else if (std::abs(scale - 1) > 0.6 * judgement.total) {
      account = fmt::format("scale {:.3g}", scale);
    } else {
      account = "an error whose pattern only values would show";
    }
  }
  const bool is_given = inquiry.candidate.has_edges() && node.inputs.empty() &&
                        (node.item.id != 0) && (node.is_leaf || node.stem == "lift_fresh");
  if (node.is_weight && node.is_leaf) return "different weights: " + account;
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
  if (const auto spoilt = search.first_spoilt(finding)) {
    const Summary& values = inquiry.candidate.summary(*spoilt);
    diff.first = {
        .candidate = side_of(inquiry.candidate[*spoilt].item),
        .status = Status::diverged,
        .paired_by = "value",
        .explanation = fmt::format("NaN or Inf in {} of {} elements, and none in the reference",
                                   values.non_finite(), values.count)};
    return;
  }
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
    const std::string in_wiring = tie->candidate == node ? wiring_explanation(inquiry, *tie) : "";
    diff.first->explanation = !in_weight.empty()   ? in_weight
                              : !in_wiring.empty() ? in_wiring
                                                   : explanation_of(inquiry, *tie);
    const std::vector<NodeId>& computed = tie->judgement.computed;
    const auto earliest = std::ranges::find_if(computed, [&](NodeId id) {
      const Node& op = inquiry.reference[id];
      return !op.moves && op.is_float() && !inquiry.covered_in_reference[id] &&
             4 * op.size >= inquiry.candidate[node].size;
    });
    if (tie->candidate != node && in_weight.empty() && tie->judgement.wrong_weight == nullptr &&
        earliest != computed.end())
      diff.first->reference = side_of(inquiry.reference[*earliest].item);
  } else {
    diff.first = {.status = Status::diverged,
                  .paired_by = "value",
                  .explanation = "nothing in the reference is like it"};
  }
  diff.first->candidate = side_of(inquiry.candidate[node].item);

  if (tie && show_at_reader(inquiry, node, *diff.first)) return;

  const bool is_pinned = tie && (tie->candidate == node || tie->judgement.wrong_weight != nullptr ||
                                 diff.first->explanation.starts_with("the weight") ||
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
