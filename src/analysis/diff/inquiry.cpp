#include "analysis/diff/inquiry.h"

#include <algorithm>

namespace tensorblame {
namespace {

constexpr std::size_t most_tries = 5;
constexpr double farthest_tried = 0.85;
/// How many nodes later a second difference may still undo a first.
constexpr NodeId longest_cancellation = 96;
constexpr std::size_t most_explained = 64;

/// Masks and constants look like one another, and like nothing else.
bool is_featureless(const Summary& summary) {
  return summary.finite() == 0 || (summary.count > 1 && summary.min == summary.max) ||
         (summary.count > 16 && summary.zero > 0 && summary.max <= 0 && summary.min < -6e4) ||
         (summary.count > 16 && summary.min == 0 && summary.max == 1 &&
          std::abs(summary.mean * static_cast<double>(summary.count) -
                   static_cast<double>(summary.positive())) < 0.01);
}

}  // namespace

Inquiry::Inquiry(Graph& reference, Graph& candidate, Partners partners, const DiffOptions& options)
    : reference(reference),
      candidate(candidate),
      partners(std::move(partners)),
      judge(reference, candidate, ties, weights, options),
      covered_in_reference(reference.size()),
      covered_in_candidate(candidate.size()) {}

bool Inquiry::is_compared(NodeId id) const {
  return !candidate[id].is_ignored && !tokens.foreign_steps.contains(candidate[id].item.step);
}

void Inquiry::run() {
  if (!partners.is_same_program) tokens = check_tokens(reference, candidate);
  if (tokens.mismatch && !tokens.mismatch->may_be_padding) return;
  const bool searches = !partners.is_same_program && reference.has_values();
  for (NodeId id = 0; id < candidate.size(); ++id) {
    const Node& node = candidate[id];
    if (!is_compared(id)) continue;
    if (const auto& partner = partners.of_candidate[id]) {
      tie_to_partner(id, *partner);
    } else if (searches && node.item.values != nullptr && is_float(node.item.dtype) &&
               !(node.is_weight && candidate.has_edges()) &&
               !is_featureless(candidate.summary(id))) {
      tie_by_value(id);
    }
  }
  if (searches) drop_steps_on_other_inputs();
}

void Inquiry::tie_to_partner(NodeId id, const Partner& partner) {
  const Item& ours = reference[partner.reference].item;
  const Item& theirs = candidate[id].item;
  if (is_complex(ours.dtype) != is_complex(theirs.dtype)) return;
  std::vector<Alignment> alignments;
  if (reference[partner.reference].size == candidate[id].size)
    alignments.push_back(Alignment::plain(ours.shape, theirs.shape));
  const bool may_be_rearranged =
      partner.paired_by == "map" || squeezed(ours.shape) != squeezed(theirs.shape);
  if (may_be_rearranged && ours.values != nullptr && theirs.values != nullptr) {
    std::optional<Match> best;
    for (const auto effort : {Matcher::Effort::axes, Matcher::Effort::orders}) {
      const auto match =
          matcher.best(reference.values(partner.reference), candidate.values(id), effort);
      if (match && (!best || match->distance < best->distance)) best = match;
    }
    if (best && (best->is_similar() || alignments.empty())) alignments = {best->alignment};
  }
  if (alignments.empty()) return;
  Tie tie{partner.reference, id, alignments.front(), partner.paired_by};
  tie.judgement = judge.judge(tie);
  tie.judgement.passes ? accept(std::move(tie), {}) : suspect(std::move(tie), {});
}

std::vector<std::pair<Tie, Match>> Inquiry::lookalikes(NodeId id, const std::vector<NodeId>& among,
                                                       Matcher::Effort effort) {
  const Node& node = candidate[id];
  const Tensor values = candidate.values(id);
  const bool is_everywhere = among.size() == reference.size();
  std::vector<std::pair<Tie, Match>> found;
  for (std::size_t rank = 0; rank < among.size(); ++rank) {
    const NodeId other = among[rank];
    const Node& theirs = reference[other];
    if (theirs.is_ignored || theirs.item.values == nullptr || !is_float(theirs.item.dtype))
      continue;
    if (theirs.is_weight && (!node.is_leaf || theirs.size != node.size)) continue;
    if (is_everywhere && effort == Matcher::Effort::orders && theirs.size != node.size &&
        !node.is_leaf)
      continue;
    if (!matcher.may_match(theirs.item.shape, node.item.shape)) continue;
    auto match = matcher.best(reference.values(other), values, effort, [&](const Walk& part) {
      return std::ranges::any_of(ties.to(other), [&](NodeId holder) {
        return candidate[holder].item.step != node.item.step &&
               ties.of(holder)->alignment.reference.overlaps(part);
      });
    });
    if (!match || match->distance > farthest_tried) continue;
    // Of several copies of one tensor the first is wanted, since the others follow from it.
    match->distance +=
        (theirs.moves && !theirs.inputs.empty() && ties.to(other).empty() ? 0.01 : 0) +
        1e-9 * static_cast<double>(other);
    found.emplace_back(Tie{other, id, match->alignment}, *match);
  }
  std::ranges::sort(found, {}, [](const auto& entry) { return entry.second.distance; });
  if (found.size() > most_tries) found.erase(found.begin() + most_tries, found.end());
  return found;
}

/// An earlier tie may be mistaken: a product before its bias is added, or with a scale that a later
/// op leaves out. Each set is such a tie, with those that rest on it.
std::vector<NodeSet> Inquiry::second_chances(const Tie& tie, const Ancestry& ancestry) const {
  std::vector<NodeSet> chances{{}};
  const auto add = [&](NodeId first) {
    if (ties.of(first) == nullptr || !ties.of(first)->is_by_value() ||
        tie.candidate - first > longest_cancellation)
      return;
    const NodeSet dropped = ties.between(first, tie.candidate);
    if (!dropped.empty() && std::ranges::count(chances, dropped) == 0) chances.push_back(dropped);
  };
  for (const NodeId id : ancestry.frontier) {
    if (ties.of(id)->reference == tie.reference) add(id);
  }
  for (const NodeId id : std::span(suspects_).last(std::min<std::size_t>(suspects_.size(), 4)))
    add(id);
  return chances;
}

bool Inquiry::learn_orders(const Ancestry& ancestry, const std::vector<NodeId>& neighbourhood) {
  if (!reference.has_edges() || neighbourhood.size() == reference.size()) return false;
  for (const NodeId theirs : ancestry.span) {
    if (!candidate[theirs].is_weight) continue;
    for (const NodeId reader : neighbourhood) {
      for (const NodeId ours : reference[reader].inputs) {
        if (reference[ours].is_weight && !covered_in_reference[reader] &&
            weights.learn_order(ours, theirs))
          return true;
      }
    }
  }
  return false;
}

void Inquiry::tie_by_value(NodeId id) {
  const Ancestry ancestry = ties.ancestry(id);
  const std::vector<NodeId> neighbourhood = ties.neighbourhood(ancestry);
  std::optional<std::pair<Tie, NodeSet>> closest;
  const auto attempt = [&](Matcher::Effort effort, double farthest) {
    for (auto& [tie, match] : lookalikes(id, neighbourhood, effort)) {
      if (match.distance > farthest) break;
      for (const NodeSet& dropped : second_chances(tie, ancestry)) {
        tie.judgement = judge.judge(tie, dropped);
        if (tie.judgement.passes) return accept(std::move(tie), dropped), true;
        const auto badness = [](const Judgement& x) {
          return std::pair(x.wrong_weight == nullptr, x.own);
        };
        if (match.is_similar() &&
            (!closest || badness(tie.judgement) < badness(closest->first.judgement)))
          closest = {tie, dropped};
      }
    }
    return false;
  };
  using enum Matcher::Effort;
  if (attempt(axes, farthest_tried) || attempt(orders, farthest_tried)) return;
  if (candidate.reads_weight(id) && learn_orders(ancestry, neighbourhood) &&
      attempt(orders, farthest_tried))
    return;
  if (closest) suspect(std::move(closest->first), closest->second);
}

void Inquiry::accept(Tie tie, const NodeSet& dropped) {
  for (const NodeId id : dropped) ties.remove(id);
  // A suspect that this result did not need was not what it looked like.
  for (bool again = tie.is_by_value() && candidate.has_edges(); std::exchange(again, false);) {
    for (const NodeId id : ties.ancestry(tie.candidate).frontier) {
      const Tie& earlier = *ties.of(id);
      if (earlier.judgement.passes || !earlier.is_by_value() || candidate[id].is_leaf) continue;
      const bool was_used = std::ranges::count(tie.judgement.stand_ins, id) > 0;
      if (was_used && (tie.judgement.method == Method::replay ||
                       tie.judgement.total > earlier.judgement.total / 30))
        continue;
      ties.remove(id);
      again = true;
    }
  }
  std::erase_if(suspects_, [&](NodeId id) { return ties.of(id) == nullptr; });
  for (const NodeId id : ties.ancestry(tie.candidate).span) covered_in_candidate[id] = true;
  for (const NodeId id : std::exchange(tie.judgement.computed, {})) covered_in_reference[id] = true;
  tie.judgement.stand_ins = {};
  ties.add(std::move(tie));
}

void Inquiry::suspect(Tie tie, const NodeSet& dropped) {
  std::vector<NodeId> rivals;
  for (const NodeId id : ties.to(tie.reference)) {
    if (tie.is_by_value() && ties.of(id)->alignment.reference.overlaps(tie.alignment.reference))
      rivals.push_back(id);
  }
  const auto is_better = [&](NodeId id) {
    return !dropped.contains(id) || ties.of(id)->judgement.passes ||
           ties.of(id)->judgement.own <= tie.judgement.own;
  };
  if (suspects_.size() >= most_explained) tie.judgement.expected.reset();
  if (std::ranges::any_of(rivals, is_better)) {
    if (guesses.size() >= most_explained) tie.judgement.expected.reset();
    guesses.emplace(tie.candidate, std::move(tie));
    return;
  }
  for (const NodeId id : rivals) ties.remove(id);
  std::erase_if(suspects_, [&](NodeId id) { return ties.of(id) == nullptr; });
  suspects_.push_back(tie.candidate);
  ties.add(std::move(tie));
}

/// A warm-up runs the same nodes as the real thing, on inputs that the reference never had.
void Inquiry::drop_steps_on_other_inputs() {
  std::map<std::int64_t, std::pair<std::string, bool>>
      steps;  // The first op, and whether a product passed.
  for (NodeId id = 0; id < candidate.size(); ++id) {
    if (candidate[id].is_leaf || !is_compared(id)) continue;
    auto& step = steps
                     .try_emplace(candidate[id].item.step,
                                  candidate[id].item.name + candidate[id].item.op, false)
                     .first->second;
    step.second |= ties.of(id) != nullptr && ties.of(id)->judgement.passes && !candidate[id].moves;
  }
  std::set<std::string> passed;
  for (const auto& [step, facts] : steps) {
    if (facts.second) passed.insert(facts.first);
  }
  for (const auto& [step, facts] : steps) {
    if (!facts.second && passed.contains(facts.first)) tokens.foreign_steps.insert(step);
  }
  for (NodeId id = 0; id < candidate.size(); ++id) {
    if (!is_compared(id) && ties.of(id) != nullptr) ties.remove(id);
  }
}

}  // namespace tensorblame
