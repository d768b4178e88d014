#include "analysis/diff/inquiry.h"

#include <algorithm>

#include "analysis/diff/masks.h"
#include "tensor/words.h"

namespace tensorblame {
namespace {

constexpr std::size_t most_tries = 5;
constexpr double farthest_tried = 0.85;
constexpr std::size_t most_replayed = 32;
constexpr std::size_t nearest_reordered = 48;
constexpr std::size_t most_suspects = 5;
constexpr double drift = 0.1;
constexpr double largest_rounding = 0.35;
/// How many nodes later a second difference may still undo a first.
constexpr NodeId longest_cancellation = 96;
constexpr std::size_t most_explained = 64;
/// More ops than this after the last pair are work of their own, and no last touch to a result.
constexpr std::size_t longest_tail = 64;

/// Masks and constants look like one another, and like nothing else.
bool is_featureless(const Summary& summary) {
  return summary.finite() == 0 || (summary.count > 1 && summary.min == summary.max) ||
         (summary.count > 16 && summary.zero > 0 && summary.max <= 0 && has_finite_mask(summary)) ||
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
      covered_in_candidate(candidate.size()),
      is_exact_(options.exact) {}

bool Inquiry::is_compared(NodeId id) const {
  return !candidate[id].is_ignored && !tokens.foreign_steps.contains(candidate[id].item.step);
}

void Inquiry::run() {
  if (!partners.is_same_program) tokens = check_tokens(reference, candidate);
  if (tokens.mismatch && !tokens.mismatch->may_be_padding) return;
  const bool searches = !partners.is_same_program && reference.has_values();
  for (NodeId id = 0; id < candidate.size(); ++id) {
    const Node& node = candidate[id];
    // Far past a divergence, a search by value costs much and finds only its consequences.
    if (searches && suspects_.size() > most_suspects &&
        id - suspects_.front() > longest_cancellation) {
      stopped_at = id;
      break;
    }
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
  if (partners.is_same_program && !reference.losses().is_cut_short() &&
      !candidate.losses().is_cut_short())
    judge_results();
}

/// Where one side has more ops before a pair, the two inputs at that place should still agree. The
/// pair itself may all but hide that they do not, as a residual sum does.
std::optional<Judgement> Inquiry::judge_changed_input(NodeId ours, NodeId theirs) {
  std::vector<NodeId> expected = reference[ours].inputs;
  std::vector<NodeId> read = candidate[theirs].inputs;
  std::erase_if(read, [&](NodeId id) {
    return ties.of(id) != nullptr && std::erase(expected, ties.of(id)->reference) > 0;
  });
  if (expected.size() != read.size()) return std::nullopt;
  for (std::size_t i = 0; i < read.size(); ++i) {
    const Node& node = candidate[read[i]];
    const bool may_be_transposed = node.stem == "clone" || reference[expected[i]].stem == "clone";
    const bool is_comparable = is_float(node.item.dtype) &&
                               is_float(reference[expected[i]].item.dtype) &&
                               node.size == reference[expected[i]].size &&
                               squeezed(node.item.shape).end()[-1] ==
                                   squeezed(reference[expected[i]].item.shape).end()[-1];
    if (!is_comparable || may_be_transposed || node.is_ignored) continue;
    Tie tie{expected[i], read[i],
            Alignment::plain(reference[expected[i]].item.shape, node.item.shape), "data flow"};
    tie.judgement = judge.judge(tie);
    if (ties.of(read[i]) == nullptr) {
      tie.judgement.passes ? accept(std::move(tie), {}) : suspect(std::move(tie), {});
    } else if (!tie.judgement.passes && ties.of(read[i])->judgement.passes) {
      return tie.judgement;
    }
  }
  return std::nullopt;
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
      if (match && (!best || match->distance < best->distance - 0.05)) best = match;
    }
    if (best && (best->is_similar() || alignments.empty())) alignments = {best->alignment};
  }
  if (alignments.empty()) return;
  Tie tie{partner.reference, id, alignments.front(), partner.paired_by};
  const auto wrong_input =
      partners.is_same_program ? judge_changed_input(partner.reference, id) : std::nullopt;
  tie.judgement = judge.judge(tie);
  if (wrong_input && tie.judgement.passes) {
    const auto result = std::pair(tie.judgement.total, tie.judgement.difference);
    tie.judgement = *wrong_input;
    tie.judgement.expected.reset();
    std::tie(tie.judgement.total, tie.judgement.difference) = result;
  }
  if (!tie.judgement.passes) return suspect(std::move(tie), {});
  const NodeSet cleared = absorbed_suspects(tie);
  accept(std::move(tie), cleared);
}

std::vector<std::pair<Tie, Match>> Inquiry::lookalikes(NodeId id, const std::vector<NodeId>& among,
                                                       Matcher::Effort effort,
                                                       const std::map<NodeId, Tensor>& replayed) {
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
    if (!is_everywhere && effort == Matcher::Effort::orders &&
        (rank > nearest_reordered ||
         (covered_in_reference[other] && ties.to(other).empty() && theirs.size == node.size)))
      continue;
    if (!matcher.may_match(theirs.item.shape, node.item.shape)) continue;
    auto match =
        matcher.best(replayed.contains(other) ? replayed.at(other) : reference.values(other),
                     values, effort, [&](const Walk& part) {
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
    // And the whole of a tensor is wanted before a slice of it.
    match->distance += match->alignment.size() < node.size ? 0.05 : 0;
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
    if (!dropped.empty() && !std::ranges::contains(chances, dropped)) chances.push_back(dropped);
  };
  for (const NodeId id : ancestry.frontier) {
    if (ties.of(id)->reference == tie.reference) add(id);
  }
  // Two errors have cancelled if the result is nearer the reference than its inputs would make it.
  const bool may_cancel = tie.judgement.total < 0.7 * tie.judgement.own;
  for (const NodeId id : std::span(suspects_).last(std::min<std::size_t>(suspects_.size(), 3))) {
    if (may_cancel || std::ranges::binary_search(ancestry.frontier, id)) add(id);
  }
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

std::optional<Alignment> Inquiry::assumed_alignment(NodeId ours, NodeId theirs) const {
  const Node& whole = reference[ours];
  const Node& part = candidate[theirs];
  if (whole.size == part.size) return Alignment::plain(whole.item.shape, part.item.shape);
  const std::vector<NodeId> frontier = ties.ancestry(theirs).frontier;
  const Walk* rows = frontier.empty() ? nullptr : &ties.of(frontier.back())->alignment.reference;
  if (rows == nullptr || rows->length == 0) return std::nullopt;
  Alignment alignment = Alignment::plain({part.size}, part.item.shape);
  alignment.reference = {
      {part.size}, {1}, rows->start * part.size / rows->length, rows->start, rows->length};
  return alignment.reference.offset + part.size <= whole.size ? std::optional(alignment)
                                                              : std::nullopt;
}

/// However wrong its result, a product is known by its weight.
std::optional<Tie> Inquiry::tie_by_weight(NodeId id, const std::vector<NodeId>& neighbourhood) {
  for (const NodeId theirs : candidate[id].inputs) {
    for (const NodeId reader :
         candidate[theirs].is_matrix() ? neighbourhood : std::vector<NodeId>()) {
      if (!ties.to(reader).empty() || covered_in_reference[reader] ||
          reference[reader].item.values == nullptr)
        continue;
      for (const NodeId ours : reference[reader].inputs) {
        if (!reference[ours].is_matrix() || weights.match(ours, theirs) == nullptr ||
            !judge.is_possible(reader, id))
          continue;
        if (const auto alignment = assumed_alignment(reader, id))
          return Tie{reader, id, *alignment};
      }
    }
  }
  return std::nullopt;
}

/// Over a long stretch of coarse ops, rounding could account for anything. A pass clears the
/// suspects behind it only if it would have shown their errors.
bool Inquiry::is_convincing(const Tie& tie, const NodeSet& dropped) const {
  return tie.judgement.passes && tie.judgement.own <= largest_rounding &&
         std::ranges::all_of(dropped, [&](NodeId id) {
           const Tie& earlier = *ties.of(id);
           return earlier.judgement.passes || earlier.reference == tie.reference ||
                  tie.judgement.limit < std::min(earlier.judgement.own, largest_rounding) / 3;
         });
}

/// Errors that go nowhere but into one op, and cancel there, are none: a scale on the queries, and
/// its inverse on the keys. Returns the ties that this clears, with `tie` judged without them.
NodeSet Inquiry::absorbed_suspects(Tie& tie) {
  const auto fades_here = [&](NodeId input) {
    return tie.judgement.total < ties.of(input)->judgement.total / 3;
  };
  // A residual sum makes any error small, and cancels none.
  const bool is_sum = is_one_of(candidate[tie.candidate].stem, "add sub");
  if (suspects_.empty() || is_sum ||
      std::ranges::none_of(ties.ancestry(tie.candidate).frontier, fades_here))
    return {};
  NodeSet dropped;
  for (const NodeId id : suspects_) {
    if (fades_here(id) && !candidate[id].is_leaf && ties.of(id)->paired_by != "map" &&
        tie.candidate - id <= longest_cancellation)
      dropped.merge(ties.between(id, tie.candidate));
  }
  if (dropped.empty() || !candidate.has_edges()) return {};
  const std::vector<NodeId> span = ties.ancestry(tie.candidate, dropped).span;
  const auto is_inside = [&](NodeId reader) {
    return reader == tie.candidate || std::ranges::binary_search(span, reader) ||
           candidate[reader].item.step > candidate[tie.candidate].item.step;
  };
  for (const NodeId id : span) {
    if (id >= *dropped.begin() && !candidate[id].is_leaf &&
        !std::ranges::all_of(candidate[id].readers, is_inside) &&
        !ties.between(*dropped.begin(), id).empty())
      return {};
  }
  Tie through = tie;
  through.judgement = judge.judge(tie, dropped);
  double largest = 0;
  for (const NodeId id : dropped)
    largest = std::max(largest, ties.of(id)->judgement.passes ? 0 : ties.of(id)->judgement.own);
  const bool arrives_whole = std::ranges::any_of(
      ties.ancestry(tie.candidate).frontier,
      [&](NodeId id) { return ties.of(id)->judgement.total > std::min(largest, 1.0) / 3; });
  if (!is_convincing(through, dropped) || !arrives_whole || through.judgement.own > largest / 30)
    return {};
  tie = std::move(through);
  return dropped;
}

/// One op of the reference may be several of the candidate, such as a product and its bias. These
/// are the suspects that `theirs` would take over from, as a later step of `ours`.
NodeSet Inquiry::earlier_steps(NodeId ours, NodeId theirs, const Ancestry& ancestry) const {
  NodeSet steps;
  for (const NodeId input : ancestry.frontier) {
    const Tie& tie = *ties.of(input);
    if (!candidate[theirs].moves && tie.reference == ours && !tie.judgement.passes)
      steps.insert(input);
  }
  return steps;
}

/// Once the two runs have drifted apart, the reference's own values are a poor guide. These are
/// what its next ops come to on the candidate's inputs.
std::map<NodeId, Tensor> Inquiry::replays_for(NodeId id, const Ancestry& ancestry,
                                              const std::vector<NodeId>& neighbourhood) {
  std::map<NodeId, Tensor> replayed;
  const bool has_drifted = std::ranges::any_of(
      ancestry.frontier, [&](NodeId input) { return ties.of(input)->judgement.total > drift; });
  if (!has_drifted || !candidate.has_edges()) return replayed;
  for (const NodeId other : neighbourhood) {
    const Node& node = reference[other];
    if (replayed.size() == most_replayed) break;
    if (!is_float(node.item.dtype) ||
        !matcher.may_match(node.item.shape, candidate[id].item.shape) ||
        (ties.to(other).empty() && covered_in_reference[other] && node.size == candidate[id].size))
      continue;
    if (auto values = judge.replayed(other, id, earlier_steps(other, id, ancestry)))
      replayed.emplace(other, std::move(*values));
  }
  return replayed;
}

void Inquiry::tie_by_value(NodeId id) {
  const Ancestry ancestry = ties.ancestry(id);
  const std::vector<NodeId> neighbourhood = ties.neighbourhood(ancestry);
  std::vector<NodeId> among;
  std::map<NodeId, Tensor> replayed;
  std::optional<std::pair<Tie, NodeSet>> closest;
  double nearest = 1;
  const auto attempt = [&](Matcher::Effort effort) {
    for (auto& [tie, match] : lookalikes(id, among, effort, replayed)) {
      if (match.distance > nearest + (effort == Matcher::Effort::axes ? 0.25 : 0.02)) break;
      nearest = std::min(nearest, match.distance);
      const bool takes_over = !earlier_steps(tie.reference, id, ancestry).empty();
      tie.judgement = judge.judge(tie);
      const bool is_copy_of_closest =
          closest && reference[tie.reference].moves &&
          std::ranges::contains(tie.judgement.stand_ins,
                                closest->second.empty() ? id : *closest->second.begin());
      const double local_error = tie.judgement.own;
      for (const NodeSet& dropped : second_chances(tie, ancestry)) {
        if (dropped.empty() && takes_over) continue;
        if (!dropped.empty()) tie.judgement = judge.judge(tie, dropped);
        // A longer stretch has more rounding to hide in, so it must also leave far less error.
        const bool is_same_op =
            !dropped.empty() && ties.of(*dropped.begin())->reference == tie.reference;
        if (is_convincing(tie, dropped) &&
            (dropped.empty() || is_same_op || tie.judgement.own < local_error / 3)) {
          const NodeSet cleared = dropped.empty() ? absorbed_suspects(tie) : dropped;
          return accept(std::move(tie), cleared), true;
        }
        const Judgement& found = tie.judgement;
        const auto badness = [](const Judgement& x) {
          return std::pair(x.wrong_weight == nullptr, x.own);
        };
        const bool is_plausible = match.is_similar() && tie.alignment.candidate.length != 1 &&
                                  !found.is_impossible && !is_copy_of_closest;
        if (!found.passes && is_plausible &&
            (!closest || badness(found) < badness(closest->first.judgement)))
          closest = {tie, dropped};
      }
    }
    return false;
  };

  const auto start_search = [&] {
    replayed = replays_for(id, ancestry, neighbourhood);
    among = neighbourhood;
    if (!replayed.empty())
      std::erase_if(among, [&](NodeId other) { return !replayed.contains(other); });
  };

  start_search();
  using enum Matcher::Effort;
  if (attempt(axes) || attempt(orders)) return;
  if (!replayed.empty() && !closest) {
    // The op may lie further on than the replays went, as attention's last product does.
    const std::vector<NodeId> nearer = std::exchange(among, neighbourhood);
    std::erase_if(among, [&](NodeId other) { return replayed.contains(other); });
    if (attempt(axes)) return;
    among = nearer;
  }
  if (candidate.reads_weight(id) && learn_orders(ancestry, neighbourhood)) {
    start_search();  // The replays had taken the weight in a wrong order.
    if (attempt(orders)) return;
  }
  if (auto tie = !closest || closest->first.judgement.own > largest_rounding
                     ? tie_by_weight(id, neighbourhood)
                     : std::nullopt;
      tie && !(closest && closest->first.reference == tie->reference)) {
    tie->judgement = judge.judge(*tie);
    if (!tie->judgement.passes) closest = {*tie, {}};
  }
  if (closest) suspect(std::move(closest->first), closest->second);
}

void Inquiry::accept(Tie tie, const NodeSet& dropped) {
  // The next pair, such as the softmax of these scores, is then judged for this op too.
  if (tie.judgement.is_hidden) return;
  for (const NodeId id : dropped) ties.remove(id);
  // A suspect that this result did not need was not what it looked like.
  for (bool again = tie.is_by_value() && candidate.has_edges(); std::exchange(again, false);) {
    for (const NodeId id : ties.ancestry(tie.candidate).frontier) {
      const Tie& earlier = *ties.of(id);
      if (earlier.judgement.passes || !earlier.is_by_value() || candidate[id].is_leaf) continue;
      const bool was_used = std::ranges::contains(tie.judgement.stand_ins, id);
      if (was_used && (tie.judgement.method == Method::replay ||
                       tie.judgement.total > earlier.judgement.total / 30))
        continue;
      if (was_used && !is_convincing(tie, {id})) continue;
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
           (1.25 * ties.of(id)->judgement.own < tie.judgement.own &&
            !candidate.reads_weight(tie.candidate));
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

/// An op that is added to the end of a program, or taken off it, has no later pair to show in.
void Inquiry::judge_results() {
  // The one tensor that all that follows a node comes to, if it is of the same size.
  const auto result_after = [](const Graph& graph, NodeId first, auto stops_at) {
    std::optional<NodeId> result;
    std::size_t length = 0;
    for (NodeSet waiting{first}; !waiting.empty();) {
      const NodeId id = waiting.extract(waiting.begin()).value();
      const Node& node = graph[id];
      const bool is_result = node.readers.empty();
      if ((id != first && stops_at(id)) || ++length > longest_tail ||
          node.item.step != graph[first].item.step || !is_float(node.item.dtype) ||
          (is_result && (result || node.size != graph[first].size)))
        return std::optional<NodeId>();
      if (is_result) result = id;
      waiting.insert(node.readers.begin(), node.readers.end());
    }
    return result;
  };
  const auto is_rearranged = [](const Graph& graph, NodeId first, NodeId last) {
    return squeezed(graph[first].item.shape).end()[-1] !=
           squeezed(graph[last].item.shape).end()[-1];
  };
  for (NodeId id = 0; id < candidate.size(); ++id) {
    const Tie* last = ties.of(id);
    if (last == nullptr || !last->judgement.passes || !is_float(candidate[id].item.dtype)) continue;
    // A candidate that leaves out whole layers has stopped early, which it may.
    const auto ours = result_after(reference, last->reference, [&](NodeId x) {
      return !ties.to(x).empty() || reference[x].is_product;
    });
    const auto theirs =
        result_after(candidate, id, [&](NodeId x) { return ties.of(x) != nullptr; });
    if (!ours || !theirs || (*ours == last->reference && *theirs == id) ||
        is_rearranged(reference, last->reference, *ours) || is_rearranged(candidate, id, *theirs))
      continue;
    Tie tie{*ours, *theirs,
            Alignment::plain(reference[*ours].item.shape, candidate[*theirs].item.shape),
            "data flow"};
    tie.judgement = judge.judge(tie);
    if (*theirs == id && tie.judgement.passes && (!is_exact_ || tie.judgement.total == 0)) continue;
    if (*theirs == id) ties.remove(id);
    tie.judgement.passes ? accept(std::move(tie), {}) : suspect(std::move(tie), {});
  }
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
