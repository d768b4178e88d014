#include "analysis/diff/weights.h"

#include "analysis/diff/arrays.h"
#include "analysis/diff/explain.h"
#include "analysis/diff/noise.h"
#include "kernels/decode.h"

namespace tensorblame {
namespace {

/// Below its least normal number, a type rounds to steps of one size.
double absolute_rounding(DType dtype) {
  if (!is_float(dtype)) return 0;
  const FloatFormat format = float_format(dtype);
  return std::ldexp(format.least_normal, -format.mantissa_bits - 1);
}

/// A few wrong rows would hide in the error of all the others.
bool has_wrong_row(const Tensor& reference, const Tensor& candidate, double epsilon, double rms) {
  const std::int64_t length = reference.shape()[reference.rank() - 1];
  const auto row_of = [&](const Tensor& tensor, std::int64_t first) {
    return View(tensor.view().bytes() + first * itemsize(tensor.dtype()), tensor.dtype(), {length});
  };
  const double least_norm = 0.01 * rms * std::sqrt(static_cast<double>(length));
  for (std::int64_t first = 0; first < reference.size() && length >= 32; first += length) {
    const View row = row_of(reference, first);
    const double error = compare(row, row_of(candidate, first)).rel_error;
    if (error > 5 * epsilon && summarize(row).norm() > least_norm) return true;
  }
  return false;
}

}  // namespace

StoredCheck check_stored(const Tensor& reference, const Tensor& candidate, double epsilon,
                         double mask_tolerance) {
  StoredCheck check{compare_unmasked(reference, candidate, mask_tolerance), margin * epsilon};
  const double error = check.difference.rel_error;
  check.passes = error <= check.limit;
  if (error == 0 || !std::isfinite(error)) return check;
  if (!check.passes) {
    check.passes = check.difference.max_abs <=
                   absolute_rounding(reference.dtype()) + absolute_rounding(candidate.dtype());
  } else if (epsilon > epsilon_of(DType::bfloat16) && reference.size() >= 1024) {
    // Equal elements, as in a mask, all round the same way, which looks like a scale.
    if (compare(reference.view(), candidate.view()).max_ulp <= 0.5) return check;
    // Quantising shrinks a weight by the square of its error at most. Any other scale is a fault.
    const double drift = 2 * error * error + epsilon / 8;
    const Summary values = summarize(reference.view());
    constexpr double least_cosine = 0.5;  // Signs alone keep 0.8.
    check.passes =
        check.difference.cosine > least_cosine &&
        std::abs(best_scale(reference, candidate) - 1) <=
            std::min(drift, 2 * epsilon * epsilon + epsilon / 4) &&
        !has_wrong_row(reference, candidate, epsilon, std::hypot(values.mean, values.std));
  }
  return check;
}

const WeightMatch* WeightMatcher::match(NodeId reference, NodeId candidate) {
  const Item& ours = reference_[reference].item;
  const Item& theirs = candidate_[candidate].item;
  if (ours.values == nullptr || theirs.values == nullptr ||
      !matcher_.may_match(ours.shape, theirs.shape) ||
      is_complex(ours.dtype) != is_complex(theirs.dtype))
    return nullptr;
  // A vector is never a slice of a matrix.
  if (reference_[reference].size != candidate_[candidate].size &&
      (squeezed(ours.shape).size() == 1) != (squeezed(theirs.shape).size() == 1))
    return nullptr;
  const auto [entry, is_new] = known_.try_emplace({reference, candidate});
  if (!is_new) return entry->second;

  const Tensor left = reference_.values(reference);
  const Tensor right = candidate_.values(candidate);
  const double epsilon = std::hypot(epsilon_of(ours), epsilon_of(theirs));
  std::optional<WeightMatch> best;
  for (const auto effort : {Matcher::Effort::axes, Matcher::Effort::orders}) {
    const auto match = matcher_.best(left, right, effort);
    // Constants and tiny tensors have no likeness to measure, but may simply be equal.
    const bool may_be_equal = effort == Matcher::Effort::axes && left.size() == right.size() &&
                              squeezed(ours.shape).size() == 1;
    if (!match || (!match->is_similar() && !may_be_equal) ||
        (best && match->distance >= best->match.distance))
      continue;
    const Alignment& alignment = match->alignment;
    const StoredCheck check =
        check_stored(alignment.of_reference(left), alignment.of_candidate(right), epsilon);
    if (check.passes || match->is_similar()) best = {reference, candidate, *match, check};
    if (check.passes) break;
  }
  if (best && !best->check.passes) {
    const Tensor expected = best->match.alignment.of_reference(left);
    const Tensor got = best->match.alignment.of_candidate(right);
    const double scale = best_scale(expected, got);
    if (check_stored(expected, scaled(got, 1 / scale), epsilon).passes) best->scale = scale;
  }
  return entry->second = best ? &matches_.emplace_back(std::move(*best)) : nullptr;
}

bool WeightMatcher::learn_order(NodeId reference, NodeId candidate) {
  const Node& ours = reference_[reference];
  const Node& theirs = candidate_[candidate];
  if (ours.size != theirs.size || ours.item.values == nullptr || theirs.item.values == nullptr)
    return false;
  const WeightMatch* known = match(reference, candidate);
  if ((known != nullptr && known->check.passes) ||
      !matcher_.learn_order(reference_.values(reference), candidate_.values(candidate)))
    return false;
  std::erase_if(known_, [](const auto& entry) {
    return entry.second == nullptr || !entry.second->check.passes;
  });
  return true;
}

}  // namespace tensorblame
