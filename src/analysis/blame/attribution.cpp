#include "analysis/blame/attribution.h"

#include <algorithm>
#include <cmath>

#include "analysis/blame/birth.h"
#include "analysis/blame/footprint.h"
#include "analysis/blame/op_type.h"
#include "kernels/summarize.h"

namespace tensorblame {
namespace {

// Bad elements are traced one by one only when they may have different origins, and then only this
// many. The rest go with the first.
constexpr std::int64_t most_witnesses = 1 << 16;

/// A bad value in an input.
struct Carrier {
  Lineage lineage;
  Kind kind = kind_nan;
  bool is_bias = false;  ///< It is only added to a product, as an attention mask is.
};

bool is_mask(const Carrier& carrier) {
  return carrier.kind != kind_nan && carrier.lineage->origin->cause == Cause::deliberate;
}

void sort_and_join(std::vector<Extent>& extents) {
  std::ranges::sort(extents, {}, &Extent::begin);
  std::size_t last = 0;
  for (const Extent& extent : extents) {
    if (extent.begin > extents[last].end) extents[++last] = extent;
    extents[last].end = std::max(extents[last].end, extent.end);
  }
  extents.resize(last + 1);
}

/// Attributes the elements of one kind in one output.
class Attribution {
 public:
  Attribution(const Op& op, const Operand& output, Kind kind, const Adopt& adopt)
      : op_(op), output_(output), kind_(kind), adopt_(adopt), looks_(op.inputs.size()) {}

  void add_strands(std::vector<Strand>& strands) {
    if (output_.lost) {  // Only the first bad element's place is known, and it stands for them all.
      group_of(unravel(output_.summary.first_bad, output_.view.shape));
      const Strand& strand = groups_.front().strand;
      if (strand.lineage != nullptr)
        strands.push_back({kind_, strand.lineage, {extent_of(output_)}});
      return;
    }
    const std::int64_t bad = count_of(output_.summary, kind_);
    // A strided write into a buffer with other bad values must not claim the gaps between rows.
    const bool interleaved = output_.buffer->taint != nullptr && !fills_buffer(output_) &&
                             !output_.view.is_dense() && bad <= most_witnesses;
    const bool mixed = may_be_mixed();
    std::int64_t budget = mixed || interleaved ? most_witnesses : 1;
    const std::int64_t size = itemsize(output_.view.dtype);
    std::size_t current = 0;
    for_each_bad(output_.view, kind_, [&](const BadElement& element) {
      if (mixed || groups_.empty())
        current = group_of(unravel(element.position, output_.view.shape));
      std::vector<Extent>& extents = groups_[current].strand.extents;
      const std::int64_t offset = element.address - output_.base;
      if (extents.empty() || extents.back().end != offset) extents.push_back({offset, offset});
      extents.back().end += size;
      return --budget > 0;
    });
    for (Group& group : groups_) {
      if (group.strand.lineage == nullptr) continue;
      if (&group == &groups_.front() && !interleaved) group.strand.extents = {extent_of(output_)};
      sort_and_join(group.strand.extents);
      strands.push_back(std::move(group.strand));
    }
  }

 private:
  struct Group {
    const Link* source;
    Strand strand;
  };

  /// The last footprint looked at in one input. Neighbouring elements often share theirs.
  struct Look {
    std::optional<Dims> footprint;
    Carrier best;
  };

  bool is_source(const Operand& input) const {
    if (input.buffer == nullptr) {
      // Elsewhere an infinite constant is a setting, as in norm(p=inf).
      const bool is_data = op_.type->effect == Effect::moves || op_.type->flow == Flow::elementwise;
      return is_data && !std::isfinite(input.constant);
    }
    return can_be_non_finite(input.view.dtype) && !input.buffer->scratch &&
           !(input.access == Access::updated && is_patched(op_, output_));
  }

  /// Whether different elements may have different origins, a fresh birth among them.
  bool may_be_mixed() const {
    if (op_.type->flow == Flow::whole) return false;
    const Origin* suspect = nullptr;
    const Operand* holder = nullptr;
    bool others = false;
    for (const Operand& input : op_.inputs) {
      if (!is_source(input)) continue;
      others |= input.buffer == nullptr;
      if (input.buffer == nullptr || input.buffer->taint == nullptr) continue;
      for (const Strand& strand : input.buffer->taint->strands()) {
        const Origin* origin = strand.lineage->origin.get();
        const bool mask = origin->cause == Cause::deliberate && (strand.kinds & kind_nan) == 0;
        if (origin->reached && (strand.kinds & kind_nan) != 0) return false;
        if (!mask && suspect == nullptr) std::tie(suspect, holder) = std::pair(origin, &input);
        others |= origin != suspect;
      }
    }
    if (suspect == nullptr || others) return suspect != nullptr;
    if (op_.type->flow != Flow::elementwise || holder->lost) return false;
    // With one origin, only more bad elements than came in can hide a birth.
    const Summary before = summarize_unlocated(holder->view, op_.threads);
    const std::int64_t copies = output_.summary.count / std::max<std::int64_t>(before.count, 1);
    return output_.summary.non_finite() > before.non_finite() * copies;
  }

  std::size_t group_of(const Dims& element) {
    Carrier carrier = find_carrier(element, false);
    if (carrier.lineage == nullptr && groups_.empty()) carrier = find_carrier(element, true);
    const auto found = std::ranges::find(groups_, carrier.lineage.get(), &Group::source);
    if (found != groups_.end()) return found - groups_.begin();
    groups_.push_back({carrier.lineage.get(), {kind_, derive(carrier, element)}});
    return groups_.size() - 1;
  }

  /// Inputs with no known bad values are read only when `thorough`, before declaring a birth.
  Carrier find_carrier(const Dims& element, bool thorough) {
    Carrier best;
    for (std::size_t i = 0; i < op_.inputs.size(); ++i) {
      const Operand& input = op_.inputs[i];
      if (!is_source(input)) continue;
      if (input.buffer != nullptr && input.buffer->taint == nullptr && !thorough) continue;
      const auto part = footprint(op_, i, output_.view, element);
      if (!part) continue;
      if (looks_[i].footprint != part) looks_[i] = {part, look(input, *part, element)};
      consider(best, looks_[i].best);
    }
    return best;
  }

  Carrier look(const Operand& input, const Dims& part, const Dims& element) const {
    if (input.buffer == nullptr) return constant_carrier(input.constant, element);
    Carrier best;
    const bool is_bias = op_.type->flow == Flow::matmul && !std::ranges::contains(part, -1);
    const auto visit = [&](const Lineage& lineage, Kind kind) {
      consider(best, {lineage, kind, is_bias});
    };
    const View view = select(input.view, part);
    const Kinds kinds = kind_ == kind_nan ? any_kind : any_inf;
    if (!for_each_lineage(input, view, kinds, visit)) {
      adopt_(input);
      for_each_lineage(input, view, kinds, visit);
    }
    return best;
  }

  Carrier constant_carrier(double constant, const Dims& element) const {
    const auto kind = static_cast<Kind>(kinds_in(Summary::of(constant)));
    Hop hop = make_hop(op_, output_, kind, element);
    hop.readings = take_readings(op_, output_, element);
    hop.bad = count_of(output_.summary, kind_);
    // Nobody computes with NaN on purpose, or makes a mask of one element: that number went bad
    // before it got here.
    const bool outside =
        (kind == kind_nan || output_.summary.count == 1) && op_.type->effect != Effect::moves;
    if (outside) hop.place.phase = Phase::input;
    Link link{std::make_shared<Origin>(
        make_origin(outside ? Cause::outside : Cause::deliberate, std::move(hop)))};
    link.computed = outside;
    return {std::make_shared<const Link>(std::move(link)), kind};
  }

  void consider(Carrier& best, const Carrier& other) const {
    if (other.lineage == nullptr || (other.kind == kind_nan && kind_ != kind_nan)) return;
    if (best.lineage != nullptr) {
      const bool best_matches = best.kind == kind_;
      const bool other_matches = other.kind == kind_;
      if (best_matches != other_matches
              ? best_matches
              : !is_more_suspect(*other.lineage->origin, *best.lineage->origin)) {
        return;
      }
    }
    best = other;
  }

  Lineage derive(const Carrier& carrier, const Dims& element) const {
    const Effect effect = op_.type->effect;
    if (carrier.lineage == nullptr) {
      const Taint* taint = output_.buffer->taint.get();
      if (is_patched(op_, output_) && taint != nullptr) return nullptr;  // They were there before.
      return begin_lineage(computed_origin(op_, output_, kind_, element));
    }
    const Origin& origin = *carrier.lineage->origin;
    const bool turned_nan = kind_ == kind_nan && carrier.kind != kind_nan;
    if (origin.reached) return carrier.lineage;
    // A compiled graph hands its masks to its own backward, among the tensors that it saves.
    if (effect == Effect::opaque && turned_nan && origin.cause == Cause::unseen) {
      return begin_lineage(computed_origin(op_, output_, kind_, element));
    }
    const bool accumulates = effect == Effect::accumulates && !carrier.is_bias;
    const bool mishandled = is_mask(carrier) && (turned_nan || accumulates);
    if (!mishandled && !origin.observed && origin.birth.op_index == op_.index) {
      return carrier.lineage;  // This op's own constant.
    }
    Hop hop = make_hop(op_, output_, kind_, element);
    if (turned_nan || mishandled) hop.readings = take_readings(op_, output_, element);
    if (!mishandled) {
      return extend_lineage(carrier.lineage, std::move(hop), effect != Effect::moves, accumulates);
    }
    Origin born = make_origin(effect == Effect::opaque ? Cause::unseen : Cause::mishandled_mask,
                              std::move(hop));
    born.mask = origin.birth;
    return begin_lineage(std::move(born));
  }

  const Op& op_;
  const Operand& output_;
  Kind kind_;
  const Adopt& adopt_;
  std::vector<Look> looks_;
  std::vector<Group> groups_;
};

/// With the values gone, any strand over those bytes may have been read.
void presume_lineages(const Operand& operand, const View& part, Kinds kinds,
                      const std::function<void(const Lineage&, Kind)>& visit) {
  const Taint* taint = operand.buffer->taint.get();
  if (taint == nullptr) return;
  for (const Strand& strand : taint->strands()) {
    if (part.size() == 1 && !strand.covers(part.bytes() - operand.base)) continue;
    for (const Kind kind : all_kinds) {
      if ((kind & kinds & strand.kinds) != 0) visit(strand.lineage, kind);
    }
  }
}

}  // namespace

bool for_each_lineage(const Operand& operand, const View& part, Kinds kinds,
                      const std::function<void(const Lineage&, Kind)>& visit) {
  if (operand.lost) {
    presume_lineages(operand, part, kinds, visit);
    return true;
  }
  const Kinds present = kinds_in(part) & kinds;
  const Taint* taint = operand.buffer->taint.get();
  if (taint == nullptr) return present == 0;
  bool explained = true;
  for (const Kind kind : all_kinds) {
    if ((present & kind) == 0) continue;
    std::int64_t budget = taint->only(kind) != nullptr ? 1 : most_witnesses;
    const Strand* previous = nullptr;
    for_each_bad(part, kind, [&](const BadElement& element) {
      const Strand* strand = taint->find(element.address - operand.base, kind);
      explained &= strand != nullptr;
      if (strand != nullptr && strand != previous) visit(strand->lineage, kind);
      previous = strand;
      return --budget > 0;
    });
  }
  return explained;
}

bool is_patched(const Op& op, const Operand& output) {
  return output.access == Access::updated && op.type->effect == Effect::moves &&
         op.type->flow == Flow::whole;
}

std::vector<Strand> attribute(const Op& op, const Operand& output, const Adopt& adopt) {
  std::vector<Strand> strands;
  for (const Kind kind : all_kinds) {
    if (count_of(output.summary, kind) > 0)
      Attribution(op, output, kind, adopt).add_strands(strands);
  }
  return strands;
}

}  // namespace tensorblame
