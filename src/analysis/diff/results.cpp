#include "analysis/diff/results.h"

#include <algorithm>
#include <ranges>

#include "analysis/diff/arrays.h"
#include "analysis/diff/explain.h"
#include "analysis/diff/matcher.h"
#include "analysis/diff/noise.h"
#include "tensor/words.h"

namespace tensorblame {
namespace {

/// Two tensors that correlate this well differ by a scale, an offset and rounding. A gentle curve,
/// such as a soft cap on logits, comes out lower.
constexpr double straight_line = 0.9999;
/// Fewer numbers than this may lie on a line by chance.
constexpr std::int64_t fewest_on_a_line = 4;
/// Scores that are further apart than float32's rounding may well tip a choice the other way.
constexpr double error_that_tips = 1e-5;

std::vector<bool> paired_nodes(const Graph& graph, const Diff& diff, std::size_t Pair::* node) {
  std::vector<bool> is_paired(graph.size());
  for (const Pair& pair : diff.pairs) is_paired[pair.*node] = true;
  return is_paired;
}

double correlation(const Tensor& a, const Tensor& b) {
  const Summary x = summarize(a.view());
  const Summary y = summarize(b.view());
  const double mean_product =
      compare(a.view(), b.view()).cosine * std::hypot(x.mean, x.std) * std::hypot(y.mean, y.std);
  return (mean_product - x.mean * y.mean) / (x.std * y.std);
}

/// The ways in which `got` may have been taken from `whole`, even with its sign changed.
std::vector<Alignment> alignments(const Tensor& whole, const Tensor& got) {
  std::vector<Alignment> found;
  if (whole.size() == got.size()) found.push_back(Alignment::plain(whole.shape(), got.shape()));
  Matcher matcher;
  for (const double sign : {1, -1}) {
    if (const auto match = matcher.best(whole, scaled(got, sign), Matcher::Effort::axes))
      found.push_back(match->alignment);
  }
  return found;
}

}  // namespace

Results::Results(Graph& reference, Graph& candidate, const Diff& diff)
    : reference_(reference),
      candidate_(candidate),
      pairs_(diff.pairs),
      reference_tails_(reference, paired_nodes(reference, diff, &Pair::reference_node)),
      candidate_tails_(candidate, paired_nodes(candidate, diff, &Pair::candidate_node)),
      is_left_out_(candidate.size()),
      was_checked_before_(candidate.size()) {
  leave_out_repeats(diff.steps_left_out);
}

/// A candidate may run its model more often than the reference did: on more batches, for more
/// tokens or for more steps. That is so if the reference has no work left to pair, and the same
/// op was checked another time.
void Results::leave_out_repeats(const std::set<std::int64_t>& steps_left_out) {
  const auto key_of = [&](NodeId id) {
    const Item& item = candidate_[id].item;
    // Outside a module, only its line tells one product from another.
    return std::tuple(std::string_view(item.name), std::string_view(item.op), item.rank,
                      item.module.empty() ? item.line : 0);
  };
  std::set<decltype(key_of(0))> checked_ops;
  std::set<std::int64_t> checked_steps;
  for (NodeId id = 0; id < candidate_.size(); ++id) {
    if (candidate_tails_[id].is_open || !candidate_tails_.computes(id)) continue;
    checked_ops.insert(key_of(id));
    checked_steps.insert(candidate_[id].item.step);
  }
  const bool may_repeat = !reference_tails_.has_open_work() && !checked_ops.empty();
  for (NodeId id = 0; id < candidate_.size(); ++id) {
    const Node& node = candidate_[id];
    if (!candidate_tails_[id].is_open) continue;
    was_checked_before_[id] = checked_ops.contains(key_of(id));
    const bool may_start_repeat = candidate_tails_[id].is_work || !candidate_.has_edges();
    const bool is_repeat = !checked_steps.contains(node.item.step) ||
                           (may_start_repeat && !follows_stall(id) && was_checked_before_[id]);
    is_left_out_[id] =
        steps_left_out.contains(node.item.step) || (may_repeat && is_repeat) ||
        std::ranges::any_of(node.inputs, [&](NodeId input) { return is_left_out_[input]; });
  }
}

const Pair& Results::pair_at(NodeId id) const {
  return *std::ranges::lower_bound(pairs_, id, {}, &Pair::candidate_node);
}

bool Results::follows_stall(NodeId id) const {
  const std::optional<NodeId> end = candidate_tails_[id].end;
  return end && !reference_tails_[pair_at(*end).reference_node].end;
}

bool Results::reference_has(auto is_wanted) const {
  return std::ranges::any_of(std::views::iota(NodeId{0}, reference_.size()), is_wanted);
}

/// Constants are never paired by value, but the reference may come to the same one.
bool Results::is_like_reference_constant(NodeId id) {
  return is_constant(candidate_, id) && reference_has([&](NodeId other) {
           return reference_tails_[other].is_open && reference_[other].is_float() &&
                  reference_[other].size == candidate_[id].size && is_constant(reference_, other) &&
                  reference_.summary(other).min == candidate_.summary(id).min;
         });
}

/// Whether the reference ends in what should have been this result's pair.
bool Results::has_rival(NodeId id) const {
  if (!candidate_.has_edges()) return reference_tails_.goes_on();
  return reference_has([&](NodeId other) {
    const Tails::Place& place = reference_tails_[other];
    // Two programs often end by printing one number each, and need not print the same.
    return reference_tails_.is_result(other) && (place.change || place.is_read_out) &&
           reference_[other].size == candidate_[id].size &&
           (candidate_[id].size > 1 || reference_[other].stem == candidate_[id].stem);
  });
}

/// Whether the reference makes a choice too, such as a token, and should have made the same one.
bool Results::chooses_otherwise(NodeId id) {
  const Node& choice = candidate_[id];
  const auto is_rival = [&](NodeId other) {
    const bool may_be_on_other_axis = reference_.runtime() == candidate_.runtime() &&
                                      reference_[other].stem == choice.stem &&
                                      std::min(reference_[other].size, choice.size) > 1;
    return reference_tails_.is_choice(other) &&
           (reference_[other].size == choice.size || may_be_on_other_axis);
  };
  const bool may_tip = pair_at(*candidate_tails_[id].end).rel_error > error_that_tips;
  const auto agrees = [&](NodeId other) {
    if (!is_rival(other) || reference_[other].size != choice.size) return false;
    const Summary& expected = reference_.summary(other);
    const Summary& got = candidate_.summary(id);
    return (may_tip && reference_[other].stem == choice.stem) ||
           (expected.min == got.min && expected.max == got.max &&
            static_cast<float>(expected.mean) == static_cast<float>(got.mean));
  };
  return reference_has(is_rival) && !reference_has(agrees);
}

/// Whether it ends in a slice of a tensor that the reference pools: the first token, for the mean.
bool Results::slices_what_is_pooled(NodeId id) const {
  const Node& slice = candidate_[id];
  return candidate_tails_.is_paired(id) && slice.moves && slice.readers.empty() && slice.size > 1 &&
         slice.size < reference_[pair_at(id).reference_node].size &&
         reference_has([&](NodeId other) {
           return reference_tails_[other].is_open && reference_tails_[other].end &&
                  reference_[other].size == slice.size && reference_[other].is_float() &&
                  reference_tails_.reduces(other);
         });
}

/// Empty unless the node is a constant, or its tail's end times one number plus another.
std::optional<Pair> Results::compare_with_end(NodeId id) {
  const NodeId end = *candidate_tails_[id].end;
  const Pair& last = pair_at(end);
  Pair pair{.reference = last.reference,
            .status = Status::diverged,
            .paired_by = last.paired_by,
            .reference_node = last.reference_node};
  if (is_constant(candidate_, id)) {
    const double value = candidate_.summary(id).min;
    pair.explanation = value == 0 ? "all zeros" : "every element is " + format_number(value);
    return pair;
  }
  if (candidate_[id].item.values == nullptr || candidate_[end].item.values == nullptr ||
      !is_float(candidate_[id].item.dtype) || !is_float(candidate_[end].item.dtype))
    return std::nullopt;
  for (const Alignment& way : alignments(candidate_.values(end), candidate_.values(id))) {
    const Tensor expected = way.of_reference(candidate_.values(end));
    const Tensor got = way.of_candidate(candidate_.values(id));
    if (way.size() < fewest_on_a_line || !(std::abs(correlation(expected, got)) > straight_line))
      continue;
    pair.difference = compare(expected.view(), got.view());
    pair.own_error = pair.rel_error = pair.difference->rel_error;
    pair.limit = margin * epsilon_of_pair(candidate_[end].item, candidate_[id].item, 0);
    if (pair.own_error <= pair.limit) pair.status = Status::noise;
    pair.explanation = explain(expected, got);
    pair.values = [expected, got] { return std::pair(expected, got); };
    return pair;
  }
  return std::nullopt;
}

std::optional<Pair> Results::spoiling_op() {
  const bool reference_changes_too = reference_has([&](NodeId id) {
    return reference_tails_.is_result(id) && reference_tails_[id].change &&
           !reference_tails_[id].is_read_out;
  });
  const auto is_input = [&](NodeId id) {
    return candidate_.has_edges() && candidate_[id].inputs.empty();
  };
  for (NodeId id = 0; id < candidate_.size(); ++id) {
    const Tails::Place& place = candidate_tails_[id];
    if (!candidate_tails_.is_last_value(id) || is_left_out_[id] || !place.change ||
        place.is_mixed || is_input(*place.end) || !is_varied(candidate_, *place.end) ||
        is_like_reference_constant(id))
      continue;
    // A scale before a softmax is a temperature, but nothing can be read out of a constant.
    const bool may_be_scaled =
        candidate_tails_.is_result(id) && !place.is_read_out && !reference_changes_too;
    auto pair = may_be_scaled || is_constant(candidate_, id) ? compare_with_end(id) : std::nullopt;
    if (!pair || pair->status != Status::diverged) continue;
    pair->candidate = side_of(candidate_[*place.change].item);
    pair->candidate_node = *place.change;
    return pair;
  }
  return std::nullopt;
}

std::optional<NodeId> Results::first_unchecked() {
  std::optional<NodeId> first_open;
  bool has_checked_op = false;
  const bool has_open_update = reference_has([&](NodeId id) {
    return reference_tails_[id].is_open && reference_[id].item.is_update &&
           reference_tails_.computes(id);
  });
  for (NodeId id = 0; id < candidate_.size(); ++id) {
    const Tails::Place& place = candidate_tails_[id];
    has_checked_op |= candidate_tails_.computes(id) && !place.is_open;
    if (slices_what_is_pooled(id)) return id;
    if (!place.is_open || is_left_out_[id]) continue;
    // The last update of the weights is a training run's result.
    if (has_open_update && candidate_[id].item.is_update && candidate_tails_.computes(id) &&
        !was_checked_before_[id])
      return id;
    if (candidate_tails_.is_choice(id) && chooses_otherwise(id)) return id;
    if (!first_open && candidate_tails_.computes(id)) first_open = id;
    if (place.is_work) return place.change.value_or(id);
    if (!candidate_tails_.is_result(id) || is_like_reference_constant(id)) continue;
    if (place.is_read_out && has_rival(id)) return place.change.value_or(id);
    if (place.is_read_out || !place.change) continue;
    const auto pair = compare_with_end(id);
    if (!pair || pair->status == Status::diverged) return place.change;
  }
  return has_checked_op ? std::nullopt : first_open;
}

std::vector<const Pair*> Results::output_pairs() const {
  // From the first update on, two trainings that are both right drift apart without bound.
  std::set<std::int64_t> updated_ranks;
  std::vector<bool> is_output(candidate_.size());
  for (NodeId id = 0; id < candidate_.size(); ++id) {
    const Node& node = candidate_[id];
    if (node.item.is_update) updated_ranks.insert(node.item.rank);
    is_output[id] = candidate_tails_.is_paired(id) && node.is_product && node.is_forward() &&
                    !updated_ranks.contains(node.item.rank);
  }
  const bool has_products = std::ranges::contains(is_output, true);
  std::vector<bool> feeds_product(candidate_.size());
  for (NodeId id = candidate_.size(); id-- > 0;) {
    for (const NodeId input : candidate_[id].inputs)
      feeds_product[input] = feeds_product[input] || feeds_product[id] || is_output[id];
  }
  std::vector<const Pair*> outputs;
  for (const Pair& pair : pairs_) {
    const NodeId id = pair.candidate_node;
    if (has_products ? is_output[id] && !feeds_product[id] : candidate_tails_[id].end == id)
      outputs.push_back(&pair);
  }
  return outputs;
}

std::optional<Reach> Results::reach() const {
  if (!reference_tails_.goes_on() || !candidate_tails_.last_pair()) return std::nullopt;
  Reach reach{side_of(candidate_[*candidate_tails_.last_pair()].item)};
  for (NodeId id = 0; id < reference_.size(); ++id) {
    if (!reference_tails_.computes(id)) continue;
    ++reach.total;
    reach.checked += reference_tails_[id].is_open ? 0 : 1;
  }
  return reach;
}

}  // namespace tensorblame
