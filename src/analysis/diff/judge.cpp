#include "analysis/diff/judge.h"

#include <algorithm>
#include <cstring>

#include "analysis/diff/arrays.h"
#include "analysis/diff/estimate.h"
#include "analysis/diff/masks.h"
#include "kernels/decode.h"

namespace tensorblame {
namespace {

/// One draw of the noise can come out low, so a near miss gets a few more.
constexpr std::uint64_t most_draws = 4;
constexpr double near_miss = 8;
constexpr std::size_t nearby = 20;

bool is_constant(const Node& node) { return node.is_leaf || node.is_weight; }

/// A dump is always float32, but its values show if they were narrower.
double epsilon_of_values(const Tensor& values) {
  if (values.dtype() != DType::float32 || values.size() < 32) return 0;
  std::uint32_t bits = 0;
  for (const std::uint32_t element : elements<const std::uint32_t>(values)) bits |= element;
  return (bits & 0xffff) == 0   ? epsilon_of(DType::bfloat16)
         : (bits & 0x1fff) == 0 ? epsilon_of(DType::float16)
                                : 0;
}

Tie whole_tie(const Graph& reference, NodeId ours, NodeId theirs) {
  const Dims& shape = reference[ours].item.shape;
  return {ours, theirs, Alignment::plain(shape, shape)};
}

}  // namespace

bool has_same_bits(const Tensor& reference, const Tensor& candidate) {
  return reference.dtype() == candidate.dtype() && reference.size() == candidate.size() &&
         (reference.size() == 0 ||
          std::memcmp(reference.view().data, candidate.view().data, reference.nbytes()) == 0);
}

struct Judge::Case {
  const Tie& tie;
  Ancestry ancestry;
  Stretch stretch;
  Precision precision;
  double inherited = 0;
};

Judge::Judge(Graph& reference, Graph& candidate, const Ties& ties, WeightMatcher& weights,
             const DiffOptions& options)
    : reference_(reference),
      candidate_(candidate),
      ties_(ties),
      weights_(weights),
      options_(options),
      stated_precision_(Precision::named(options.precision)),
      replayer_(reference, candidate, options.python) {}

Judge::Case Judge::open_case(const Tie& tie, const NodeSet& dropped) {
  Case context{tie, ties_.ancestry(tie.candidate, dropped), {}, stated_precision_};
  const std::vector<NodeId>& frontier = context.ancestry.frontier;
  const bool follows_edges = !candidate_[tie.candidate].is_leaf;
  context.stretch = stretch_to(reference_, tie.reference, [&](NodeId id) {
    std::vector<Overlay> overlays;
    std::vector<Overlay> nearest;
    for (const NodeId other : ties_.to(id)) {
      const Tie& earlier = *ties_.of(other);
      const bool is_nearest = std::ranges::binary_search(frontier, other);
      if (other > tie.candidate || dropped.contains(other) ||
          (id == tie.reference && !earlier.alignment.reference.overlaps(tie.alignment.reference)))
        continue;
      if (is_nearest || (id != tie.reference && (earlier.judgement.passes || !follows_edges)))
        (is_nearest ? nearest : overlays).push_back({other, &earlier.alignment});
    }
    overlays.insert(overlays.end(), nearest.begin(), nearest.end());
    return overlays;
  });

  context.precision.add(candidate_, tie.candidate);
  for (const NodeId id : context.ancestry.span) {
    if (!is_constant(candidate_[id])) context.precision.add(candidate_, id);
  }
  if (!follows_edges && candidate_[tie.candidate].item.values != nullptr)
    context.precision.epsilon =
        std::max(context.precision.epsilon, epsilon_of_values(candidate_.values(tie.candidate)));

  const auto inherit = [&](NodeId id) {
    const double error = ties_.of(id)->judgement.total;
    // Another index picks another element, however near the two indices are.
    context.inherited =
        std::max(context.inherited, error > 0 && !candidate_[id].is_float() ? 1 : error);
  };
  std::ranges::for_each(frontier, inherit);
  for (const auto& [id, overlays] : context.stretch.overlays) inherit(overlays.back().candidate);
  return context;
}

void Judge::measure_total(const Tie& tie, Judgement& judgement) {
  const Item& ours = reference_[tie.reference].item;
  const Item& theirs = candidate_[tie.candidate].item;
  if (ours.values != nullptr && theirs.values != nullptr) {
    judgement.difference =
        compare_unmasked(tie.alignment.of_reference(reference_.values(tie.reference)),
                         tie.alignment.of_candidate(candidate_.values(tie.candidate)));
    judgement.total = judgement.difference->rel_error;
    return;
  }
  const auto error = estimate_error(reference_, tie.reference, candidate_, tie.candidate);
  judgement.total = error.value_or(Summary::none);
  judgement.is_hidden = !error && !options_.exact;
  const auto has_sketch = [](const Item& item) {
    return item.sketch != nullptr || item.values != nullptr;
  };
  judgement.method = has_sketch(ours) && has_sketch(theirs) ? Method::sketch : Method::statistics;
}

void Judge::judge_stored(const Tie& tie, Judgement& judgement) {
  const double epsilon = epsilon_of_pair(reference_[tie.reference].item,
                                         candidate_[tie.candidate].item, stated_precision_.weights);
  judgement.limit = margin * epsilon;
  judgement.passes = judgement.total <= judgement.limit;
  if (!judgement.difference || judgement.total == 0) return;
  const Tensor expected = tie.alignment.of_reference(reference_.values(tie.reference));
  judgement.passes =
      check_stored(expected, tie.alignment.of_candidate(candidate_.values(tie.candidate)), epsilon)
          .passes;
  if (!judgement.passes) judgement.expected = expected;
}

void Judge::judge_by_growth(const Case& context, Judgement& judgement) {
  const Tie& tie = context.tie;
  if (judgement.difference) judgement.method = Method::growth;
  Precision precision = context.precision;
  precision.add(reference_, tie.reference);
  for (const NodeId id : context.stretch.computed) precision.add(reference_, id);
  const double epsilon = precision.overall();
  // Statistics show only part of an error, so any that was seen earlier may be there unseen.
  const double inherited =
      std::max(context.inherited, judgement.method == Method::statistics ? worst_so_far_ : 0);

  double grown = inherited + epsilon;
  for (const NodeId id : context.stretch.computed)
    grown = std::max(grown, grown_error(reference_, id, inherited + epsilon));
  const bool knows_ops = reference_.has_edges() && candidate_.has_edges();
  const double steps =
      knows_ops ? static_cast<double>(std::max<std::size_t>(context.stretch.computed.size(), 1))
                : 4;
  judgement.limit = margin * grown * std::sqrt(steps);
  judgement.own =
      std::sqrt(std::max(0.0, judgement.total * judgement.total - inherited * inherited));
  judgement.passes = judgement.total <= judgement.limit || std::isinf(inherited);

  // Noise hardly changes a tensor's size, so a scale shows from under much more of it.
  const Summary& ours = reference_.summary(tie.reference);
  const Summary& theirs = candidate_.summary(tie.candidate);
  if (ours.count == theirs.count && ours.finite() - ours.zero >= 256 && !has_finite_mask(ours) &&
      !has_finite_mask(theirs)) {
    const double scale = std::min(std::abs(theirs.norm() / ours.norm() - 1),
                                  std::abs(theirs.abs_mean / ours.abs_mean - 1));
    if (scale > 0.6 * judgement.total &&
        scale > std::min(grown, 2 * inherited + grown / 4) + margin * epsilon)
      judgement.passes = false;
  }
  if (judgement.passes)
    worst_so_far_ = std::max(
        {worst_so_far_, margin * epsilon, std::isfinite(judgement.total) ? judgement.total : 0});
  if (!judgement.passes && judgement.difference)
    judgement.expected = tie.alignment.of_reference(reference_.values(tie.reference));
}

std::vector<const WeightMatch*> Judge::match_weights(const Case& context) {
  std::vector<const WeightMatch*> matches;
  for (const NodeId ours : context.stretch.nodes) {
    if (!is_constant(reference_[ours]) || !reference_[ours].is_float() ||
        context.stretch.overlays.contains(ours))
      continue;
    const WeightMatch* best = nullptr;
    for (const NodeId theirs : context.ancestry.span) {
      if (!is_constant(candidate_[theirs]) || !candidate_[theirs].is_float()) continue;
      const WeightMatch* match = weights_.match(ours, theirs);
      const auto rank = [](const WeightMatch* x) {
        return std::pair(!x->check.passes, x->match.distance);
      };
      if (match != nullptr && (best == nullptr || rank(match) < rank(best))) best = match;
    }
    if (best != nullptr) matches.push_back(best);
  }
  return matches;
}

void Judge::replay_once(const Case& context, Judgement& judgement) {
  const Tie& tie = context.tie;
  const Item& item = candidate_[tie.candidate].item;
  const Tensor expected = tie.alignment.of_reference(replayer_.run(context.stretch));
  judgement.own =
      compare_unmasked(expected, tie.alignment.of_candidate(candidate_.values(tie.candidate)))
          .rel_error;
  judgement.method = Method::replay;

  // The last rounding is of the result itself. Those before it are tried out, since an op may
  // magnify them a hundredfold or all but drop them.
  const bool is_copy = context.stretch.computed.empty();
  double rounding = std::max(epsilon_of(item.dtype), item.call != nullptr ? item.call->epsilon : 0);
  if (is_copy || candidate_[tie.candidate].is_leaf) rounding = context.precision.epsilon;
  if (context.precision.block > expected.size())
    rounding = std::max(rounding, context.precision.overall());
  if (is_float(item.dtype) && candidate_.rms(tie.candidate) > 0)
    rounding = std::max(
        rounding, rounding * float_format(item.dtype).least_normal / candidate_.rms(tie.candidate));
  judgement.limit = margin * rounding;

  const bool is_coarse = context.precision.overall() > epsilon_of(DType::float32);
  for (std::uint64_t draw = 1; draw <= most_draws && !is_copy; ++draw) {
    if (judgement.own <= judgement.limit && (draw > 1 || !is_coarse)) break;
    if (judgement.own > (draw > 1 ? near_miss * judgement.limit : 1)) break;
    const Tensor noisy =
        tie.alignment.of_reference(replayer_.run(context.stretch, &context.precision, draw));
    const double noise = compare_unmasked(expected, noisy).rel_error;
    if (std::isfinite(noise))
      judgement.limit = std::max(judgement.limit, margin * std::hypot(rounding, noise));
  }
  judgement.passes = judgement.own <= judgement.limit;
  judgement.expected = judgement.passes ? std::nullopt : std::optional(expected);
}

void Judge::judge_by_replay(Case& context, Judgement& judgement) {
  std::vector<const WeightMatch*> wrong;
  const auto lay = [&](const WeightMatch* weight, double scale) {
    context.stretch.overlays[weight->reference] = {
        {weight->candidate, &weight->match.alignment, scale}};
  };
  for (const WeightMatch* weight : match_weights(context)) {
    if (weight->check.passes || weight->scale) lay(weight, 1 / weight->scale.value_or(1));
    if (!weight->check.passes) wrong.push_back(weight);
  }
  replay_once(context, judgement);
  if (wrong.empty()) return;

  // A weight that differs is the fault if it accounts for the result. If not, it may only have had
  // a scale or a normalisation folded into it.
  for (const WeightMatch* weight : wrong) lay(weight, 1);
  Judgement with_theirs = judgement;
  replay_once(context, with_theirs);
  if (!with_theirs.passes || with_theirs.own + epsilon_of(DType::float32) > 0.8 * judgement.own)
    return;
  judgement.passes = false;
  judgement.limit = with_theirs.limit;
  judgement.wrong_weight = wrong.front();
}

Judgement Judge::judge(const Tie& tie, const NodeSet& dropped) {
  const Node& ours = reference_[tie.reference];
  const Node& theirs = candidate_[tie.candidate];
  Judgement judgement;
  measure_total(tie, judgement);
  judgement.own = judgement.total;
  // Bits are compared once all the pairs are known.
  if (judgement.is_hidden || (options_.exact && !tie.is_by_value())) {
    judgement.passes = true;
    return judgement;
  }
  const bool is_input = theirs.is_leaf && candidate_.has_edges() && theirs.item.id != 0;
  const bool is_given =
      reference_.has_edges() && (ours.inputs.empty() || (ours.is_weight && tie.is_by_value()));
  if (is_input || (is_given && ties_.to(tie.reference).empty())) {
    judge_stored(tie, judgement);
    return judgement;
  }

  Case context = open_case(tie, dropped);
  judgement.computed = context.stretch.computed;
  judgement.limit =
      margin * epsilon_of(theirs.item.dtype == DType::float64 ? DType::float64 : DType::float32);
  if (judgement.total <= (theirs.is_float() ? judgement.limit : 0) ||
      (!theirs.is_float() && context.inherited > 0)) {
    judgement.passes = true;
    return judgement;
  }
  if (tie.is_by_value() && takes_more_weights(context)) {
    judgement.is_impossible = true;
    return judgement;
  }
  for (const auto& [id, overlays] : context.stretch.overlays) {
    for (const Overlay& overlay : overlays) judgement.stand_ins.push_back(overlay.candidate);
  }
  const bool has_values = std::ranges::all_of(
      judgement.stand_ins, [&](NodeId id) { return candidate_[id].item.values != nullptr; });
  if (judgement.difference && has_values && reference_.runtime() == Graph::Runtime::pytorch &&
      !draws_random_numbers(ours)) {
    try {
      judge_by_replay(context, judgement);
      return judgement;
    } catch (const ReplayError& error) {
      ++replay_failures_[error.what()];
    }
  }
  judge_by_growth(context, judgement);
  return judgement;
}

/// The candidate cannot have done the reference's products without weights to do them with.
bool Judge::takes_more_weights(const Case& context) const {
  std::int64_t ours = 0;
  std::int64_t theirs = 0;
  for (const NodeId id : context.stretch.computed) {
    for (const NodeId input : reference_[id].inputs)
      ours += reference_[input].is_matrix() && !reference_[id].moves ? reference_[input].size : 0;
  }
  for (const NodeId id : context.ancestry.span)
    theirs += candidate_[id].is_matrix() ? candidate_[id].size : 0;
  // Packed weights take as few as one element for two.
  return candidate_.has_edges() && candidate_.has_matrices() &&
         !candidate_[context.tie.candidate].is_leaf && ours > 2 * theirs;
}

void Judge::lay_weights(Case& context) {
  for (const WeightMatch* match : match_weights(context))
    context.stretch.overlays[match->reference] = {{match->candidate, &match->match.alignment}};
}

std::optional<Tensor> Judge::replayed(NodeId reference, NodeId candidate, const NodeSet& dropped) {
  const Tie whole = whole_tie(reference_, reference, candidate);
  Case context = open_case(whole, dropped);
  if (reference_.runtime() != Graph::Runtime::pytorch || context.stretch.computed.size() > nearby ||
      takes_more_weights(context))
    return std::nullopt;
  lay_weights(context);
  try {
    return replayer_.run(context.stretch);
  } catch (const ReplayError&) {
    return std::nullopt;
  }
}

bool Judge::is_possible(NodeId reference, NodeId candidate) {
  return !takes_more_weights(open_case(whole_tie(reference_, reference, candidate), {}));
}

bool Judge::passes_with(const Tie& tie, NodeId reference_weight, Overlay weight) {
  Case context = open_case(tie, {});
  lay_weights(context);
  context.stretch.overlays[reference_weight] = {weight};
  Judgement judgement;
  try {
    replay_once(context, judgement);
  } catch (const ReplayError&) {
    return false;
  }
  return judgement.passes;
}

}  // namespace tensorblame
