#include "analysis/diff/lists.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "analysis/diff/arrays.h"
#include "analysis/diff/bounds.h"
#include "analysis/diff/explain.h"
#include "analysis/diff/judge.h"
#include "tensor/words.h"

namespace tensorblame {
namespace {

constexpr std::size_t most_rows_explained = 256;
constexpr std::ptrdiff_t most_neighbours = 2048;

double spread_of(const Summary& values) { return values.finite() > 0 ? values.std : 0; }

class ListDiff {
 public:
  ListDiff(Graph& reference, Graph& candidate, const DiffOptions& options, bool by_bounds)
      : reference_(reference),
        candidate_(candidate),
        options_(options),
        by_bounds_(by_bounds),
        is_taken_(reference.size()),
        pairs_(candidate.size()) {}

  void add_partner(NodeId id, const Partner& partner) {
    const Item& ours = reference_[partner.reference].item;
    const Item& theirs = candidate_[id].item;
    if (ours.values == nullptr || theirs.values == nullptr) return;
    const bool may_be_rearranged =
        partner.paired_by == "map" || (ours.shape != theirs.shape && !by_bounds_);
    const WeightMatch* match = may_be_rearranged ? weights_.match(partner.reference, id) : nullptr;
    if (match != nullptr && (partner.paired_by == "map" || may_be_same_weight(*match)))
      return add(partner.reference, id, match->match.alignment, partner.paired_by);
    const bool fits = by_bounds_ && !may_be_rearranged
                          ? ours.shape == theirs.shape
                          : squeezed(ours.shape) == squeezed(theirs.shape);
    if (fits && is_complex(ours.dtype) == is_complex(theirs.dtype))
      return add(partner.reference, id, Alignment::plain(ours.shape, theirs.shape),
                 partner.paired_by);
    is_taken_[partner.reference] = true;
    pairs_[id].push_back(
        {.reference = side_of(ours),
         .candidate = side_of(theirs),
         .status = Status::diverged,
         .paired_by = std::string(partner.paired_by),
         .explanation = fmt::format("shape {} where {} was expected", format_shape(theirs.shape),
                                    format_shape(ours.shape)),
         .reference_node = partner.reference,
         .candidate_node = id});
  }

  /// With `only_sound`, just the pairs that differ by rounding alone, so that those are made first.
  void add_by_value(NodeId id, bool only_sound) {
    if (!pairs_[id].empty() || candidate_[id].is_ignored || candidate_[id].item.values == nullptr)
      return;
    const WeightMatch* closest = nullptr;
    std::int64_t matched = 0;
    for (const NodeId other : likeliest(id, only_sound)) {
      const WeightMatch* match = weights_.match(other, id);
      if (match == nullptr && !only_sound && weights_.learn_order(other, id))
        match = weights_.match(other, id);
      if (match == nullptr) continue;
      if (!match->check.passes) {
        if (!is_taken_[other] &&
            (closest == nullptr || match->match.distance < closest->match.distance))
          closest = match;
        continue;
      }
      add(other, id, match->match.alignment, "value");
      misses_in_a_row_ = 0;
      matched += match->match.alignment.size();
      if (matched > candidate_[id].size * 7 / 8) return;  // Or else it is several tensors fused.
    }
    if (!only_sound)
      misses_in_a_row_ = closest == nullptr && matched == 0 ? misses_in_a_row_ + 1 : 0;
    if (closest != nullptr && !only_sound && matched == 0)
      add(closest->reference, id, closest->match.alignment, "value");
  }

  /// What is left over on both sides, with one shape, is one tensor with other values.
  void add_leftovers() {
    const auto kind_of = [](const Item& item) {
      return std::pair(format_shape(squeezed(item.shape)), is_complex(item.dtype));
    };
    std::map<std::pair<std::string, bool>, std::deque<NodeId>> spare;
    for (NodeId id = 0; id < reference_.size(); ++id) {
      const Item& item = reference_[id].item;
      if (!is_taken_[id] && item.values != nullptr && item.dtype != DType::boolean)
        spare[kind_of(item)].push_back(id);
    }
    for (NodeId id = 0; id < candidate_.size() && !spare.empty(); ++id) {
      const Node& node = candidate_[id];
      if (!pairs_[id].empty() || node.is_ignored || node.item.values == nullptr || !node.is_float())
        continue;
      std::deque<NodeId>& others = spare[kind_of(node.item)];
      if (others.empty()) continue;
      add(others[0], id, Alignment::plain(reference_[others[0]].item.shape, node.item.shape),
          "shape");
      others.pop_front();
    }
  }

  void index_by_spread(bool only_unpaired) {
    by_spread_.clear();
    for (NodeId id = 0; id < reference_.size(); ++id) {
      const Node& node = reference_[id];
      if (!node.is_ignored && node.item.values != nullptr && !(only_unpaired && is_taken_[id]))
        by_spread_.emplace_back(spread_of(reference_.summary(id)), id);
    }
    std::ranges::sort(by_spread_);
  }

  bool has_pairs() const {
    return std::ranges::any_of(pairs_, [](const auto& pairs) { return !pairs.empty(); });
  }

  Diff finish(bool missing_fails) {
    Diff diff;
    std::set<std::string_view> empty_tensors;
    for (NodeId id = 0; id < candidate_.size(); ++id) {
      if (candidate_[id].size == 0) empty_tensors.insert(candidate_[id].item.name);
      if (pairs_[id].empty() && candidate_[id].size > 0)
        diff.unpaired.push_back({side_of(candidate_[id].item)});
      check_unpaired_part(id);
      std::ranges::move(pairs_[id], std::back_inserter(diff.pairs));
    }
    for (NodeId id = 0; id < reference_.size(); ++id) {
      const Item& item = reference_[id].item;
      if (is_taken_[id] || (reference_[id].size == 0 && empty_tensors.contains(item.name)))
        continue;
      diff.unpaired.push_back({.side = side_of(item),
                               .in_reference = true,
                               .fails = missing_fails && !item.is_optional &&
                                        !candidate_.losses().skipped.contains(item.name)});
    }
    return diff;
  }

 private:
  /// A weight that keeps its name may be transposed, flattened or padded. It may not lose elements,
  /// nor be cut into rows of another length. A dump often keeps only the last token.
  bool may_be_same_weight(const WeightMatch& match) const {
    if (!reference_.is_checkpoint() || !candidate_.is_checkpoint()) return true;
    const Node& expected = reference_[match.reference];
    const Node& got = candidate_[match.candidate];
    const Alignment& alignment = match.match.alignment;
    const Dims expected_shape = squeezed(expected.item.shape);
    const Dims shape = squeezed(got.item.shape);
    const bool is_recut = alignment.describe().empty() && shape.size() == expected_shape.size() &&
                          shape != expected_shape;
    return alignment.size() == expected.size && !is_recut &&
           (alignment.size() == got.size || !options_.exact);
  }

  /// Padding has no pair, and neither has a part of a fused tensor that is all NaN.
  void check_unpaired_part(NodeId id) {
    std::int64_t compared = 0;
    std::int64_t expected_nan = 0;
    for (const Pair& pair : pairs_[id]) {
      if (pair.status == Status::diverged) return;
      compared += pair.difference->count;
      expected_nan += reference_.summary(pair.reference_node).nan;
    }
    if (compared == 0 || compared >= candidate_[id].size) return;
    const std::int64_t nan = candidate_.summary(id).nan;
    if (nan <= expected_nan) return;
    pairs_[id][0].status = Status::diverged;
    pairs_[id][0].explanation =
        fmt::format("NaN in {} elements that the reference does not have", nan - expected_nan);
  }

  /// By their summaries, which no layout changes. A model has too many tensors to try them all.
  std::vector<NodeId> likeliest(NodeId id, bool few) {
    const Summary& values = candidate_.summary(id);
    std::vector<std::pair<double, NodeId>> ranked;
    for (const auto& [spread, other] : neighbours(values)) {
      const Node& node = reference_[other];
      if ((!few && is_taken_[other]) ||
          !matcher_.may_match(node.item.shape, candidate_[id].item.shape))
        continue;
      const Summary& theirs = reference_.summary(other);
      const double apart =
          (std::abs(values.std - theirs.std) + std::abs(values.abs_mean - theirs.abs_mean) +
           4 * std::abs(values.mean - theirs.mean) +
           0.1 * (std::abs(values.min - theirs.min) + std::abs(values.max - theirs.max))) /
          (candidate_.rms(id) + 1e-300);
      ranked.emplace_back((std::isfinite(apart) ? apart : 0) +
                              (node.size == candidate_[id].size ? 0 : 0.2) +
                              (is_taken_[other] ? 0.1 : 0),
                          other);
    }
    // After many fruitless searches, these are likely two different models.
    const std::ptrdiff_t tries = few || misses_in_a_row_ > 32 ? 16 : 256;
    const auto end = ranked.begin() + std::min(std::ssize(ranked), tries);
    std::ranges::partial_sort(ranked, end);
    std::vector<NodeId> ids;
    for (const auto& [apart, other] : std::span(ranked.begin(), end)) {
      if (apart < 100) ids.push_back(other);
    }
    return ids;
  }

  /// The reference's tensors with the nearest spread. That is all of them, in most models.
  std::span<const std::pair<double, NodeId>> neighbours(const Summary& values) {
    const std::ptrdiff_t size = std::min(std::ssize(by_spread_), most_neighbours);
    const auto own = std::ranges::lower_bound(by_spread_, std::pair(spread_of(values), NodeId{}));
    const auto first = std::clamp<std::ptrdiff_t>(own - by_spread_.begin() - size / 2, 0,
                                                  std::ssize(by_spread_) - size);
    return std::span(by_spread_).subspan(first, size);
  }

  void add(NodeId ours, NodeId theirs, const Alignment& alignment, std::string_view paired_by) {
    is_taken_[ours] = true;
    const Tensor expected = alignment.of_reference(reference_.values(ours));
    const Tensor got = alignment.of_candidate(candidate_.values(theirs));
    const double epsilon =
        epsilon_of_pair(reference_[ours].item, candidate_[theirs].item, stated_.weights);
    Tie tie{ours, theirs, alignment, paired_by};
    const double mask_tolerance = margin * epsilon;
    const StoredCheck check = by_bounds_ ? StoredCheck{compare(expected.view(), got.view())}
                                         : check_stored(expected, got, epsilon, mask_tolerance);
    const double error = check.difference.rel_error;
    tie.judgement = {.passes = check.passes,
                     .total = error,
                     .own = error,
                     .limit = by_bounds_ ? Summary::none : check.limit,
                     .difference = check.difference};
    Pair& pair = pairs_[theirs].emplace_back(pair_of(reference_, candidate_, tie));
    rejudge(pair, expected, got, options_, by_bounds_);
    if (pair.status == Status::diverged && pair.explanation.empty() &&
        explained_++ < most_rows_explained) {
      const WeightMatch* match =
          by_bounds_ || options_.exact ? nullptr : weights_.match(ours, theirs);
      pair.explanation = match != nullptr && match->scale ? scale_text(*match->scale)
                                                          : explain(expected, got, mask_tolerance);
    }
  }

  Graph& reference_;
  Graph& candidate_;
  const DiffOptions& options_;
  bool by_bounds_;
  Precision stated_ = Precision::named(options_.precision);
  Matcher matcher_;
  WeightMatcher weights_{reference_, candidate_, matcher_};
  std::vector<bool> is_taken_;
  std::vector<std::pair<double, NodeId>> by_spread_;
  std::vector<std::vector<Pair>> pairs_;
  std::size_t explained_ = 0;
  int misses_in_a_row_ = 0;
};

}  // namespace

Diff diff_lists(Graph& reference, Graph& candidate, const Partners& partners,
                const DiffOptions& options, bool by_bounds) {
  ListDiff lists(reference, candidate, options, by_bounds);
  std::size_t named = 0;
  for (NodeId id = 0; id < candidate.size(); ++id) {
    if (const auto& partner = partners.of_candidate[id]) lists.add_partner(id, *partner);
    named += partners.of_candidate[id] ? 1 : 0;
  }
  const bool are_checkpoints = reference.is_checkpoint() && candidate.is_checkpoint();
  if (named == 0 || are_checkpoints) {
    for (const bool only_sound : {true, false}) {
      if (named < candidate.size()) lists.index_by_spread(!only_sound);
      for (NodeId id = 0; id < candidate.size(); ++id) lists.add_by_value(id, only_sound);
    }
    // Two files of one tensor each are meant to be compared, whatever they are called.
    if (lists.has_pairs() || (reference.size() == 1 && candidate.size() == 1))
      lists.add_leftovers();
  }
  // A converter may drop what it does not need, but a copy under the same names may not.
  return lists.finish(are_checkpoints && !by_bounds && 2 * named > candidate.size());
}

}  // namespace tensorblame
