#include "analysis/diff/estimate.h"

#include <algorithm>

#include "analysis/diff/masks.h"
#include "tensor/words.h"

namespace tensorblame {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// The largest of many scores is about this many times their RMS.
constexpr double peak_over_rms = 3;

/// A sketch leaves out -Inf and the lowest float32, and is swamped by any milder mask.
bool is_sketched_without_mask(const Summary& values) {
  return !has_finite_mask(values) || values.min <= -largest_sketched;
}

/// These are the statistics that no mask has a part in. Hardly any change leaves them all alone.
bool agree_beside_masks(const Summary& a, const Summary& b) {
  return a.max == b.max && a.abs_min == b.abs_min && a.zero == b.zero &&
         a.positive() == b.positive();
}

double unmasked_rms(Graph& graph, NodeId id) {
  const Summary& values = graph.summary(id);
  if (!has_finite_mask(values)) return graph.rms(id);
  return values.max > mildest_mask ? std::abs(values.max) / peak_over_rms : 0;
}

/// The size of the terms that an op adds up, over that of its result.
double cancellation(Graph& graph, NodeId id, const std::vector<NodeId>& inputs) {
  const Node& node = graph[id];
  const auto size = [&](NodeId x) { return static_cast<double>(graph[x].size); };
  double terms = 0;
  if (is_one_of(node.stem, "mm addmm bmm baddbmm mul_mat matmul gemm convolution conv") &&
      inputs.size() >= 2) {
    const NodeId left = inputs[inputs.size() - 2];
    const NodeId right = inputs.back();
    terms =
        std::pow(size(left) * size(right) / size(id), 0.25) * graph.rms(left) * graph.rms(right);
  } else if (is_one_of(node.stem, "mul") && inputs.size() == 2) {
    terms = graph.rms(inputs[0]) * graph.rms(inputs[1]);
  } else if (node.moves || is_one_of(node.stem, "add sub rsub lerp")) {
    for (const NodeId input : inputs) terms = std::max(terms, graph.rms(input));
  } else if (node.stem == "sum" || node.stem.ends_with("backward")) {
    terms = graph.rms(inputs[0]) * std::sqrt(std::max(1.0, size(inputs[0]) / size(id)));
  } else if (size(id) < size(inputs[0]) || node.stem.starts_with("addc")) {
    terms = graph.rms(inputs[0]);
  }
  // All of a tensor's error may lie in the part that is picked out of it.
  if (node.moves) terms *= std::sqrt(std::max(1.0, size(inputs[0]) / size(id)));
  return terms > 0 ? std::max(1.0, terms / graph.rms(id)) : 1;
}

}  // namespace

std::optional<double> estimate_error(Graph& reference, NodeId reference_id, Graph& candidate,
                                     NodeId candidate_id) {
  const Summary& a = reference.summary(reference_id);
  const Summary& b = candidate.summary(candidate_id);
  const bool masked = reference[reference_id].is_float() && has_mask(a) && has_mask(b);
  if (a.nan != b.nan || a.pos_inf != b.pos_inf || (a.neg_inf != b.neg_inf && !masked))
    return infinity;
  if (a.finite() == 0 || b.finite() == 0) return 0;

  const auto sketch_of = [](Graph& graph, NodeId id) -> std::optional<Sketch> {
    const Item& item = graph[id].item;
    if (item.sketch != nullptr) return *item.sketch;
    return item.values != nullptr ? std::optional(sketch(graph.values(id).view())) : std::nullopt;
  };
  const auto left = sketch_of(reference, reference_id);
  const auto right = sketch_of(candidate, candidate_id);
  const bool spoils_moments =
      masked && (has_finite_mask(a) || has_finite_mask(b) || a.neg_inf != b.neg_inf);
  const bool has_sketches =
      left && right && (!masked || (is_sketched_without_mask(a) && is_sketched_without_mask(b)));
  if (spoils_moments && !has_sketches)
    return agree_beside_masks(a, b) ? std::optional(0.0) : std::nullopt;

  // No two tensors are closer than their means and their spreads.
  double distance = spoils_moments ? 0
                                   : std::hypot(a.mean - b.mean, a.std - b.std) *
                                         std::sqrt(static_cast<double>(a.finite()));
  double norm = a.norm();
  if (has_sketches) {
    double squares = 0;
    double reference_squares = 0;
    for (std::size_t i = 0; i < left->size(); ++i) {
      squares += std::pow(double{(*left)[i]} - (*right)[i], 2);
      reference_squares += std::pow(double{(*left)[i]}, 2);
    }
    distance = std::max(std::sqrt(squares), distance - 1e-6 * norm);
    if (spoils_moments) norm = std::sqrt(reference_squares);
  }
  return distance == 0 ? 0 : distance / norm;
}

double grown_error(Graph& graph, NodeId id, double inherited) {
  const Node& node = graph[id];
  const std::string& stem = node.stem;
  std::vector<NodeId> inputs;
  std::ranges::copy_if(node.inputs, std::back_inserter(inputs), [&](NodeId input) {
    return graph[input].is_float() && graph[input].size > 0 && !has_mask(graph.summary(input));
  });
  const bool is_exponential = is_one_of(stem, "softmax safe_softmax soft_max exp sin cos");
  if (inputs.empty()) {
    const bool reads_masked_scores = is_exponential && !node.inputs.empty();
    return inherited *
           (reads_masked_scores ? std::max(2.0, 2 * unmasked_rms(graph, node.inputs[0])) : 1);
  }
  const double grown = inherited * cancellation(graph, id, inputs);

  // Near a pole, the smallest elements decide the result, and their errors may be of any size.
  if (is_one_of(stem, "addcdiv reciprocal rsqrt log log2 log10 fused_adam fused_adamw") ||
      (stem == "div" && inputs.size() > 1)) {
    const double spread = graph.rms(inputs.back()) / graph.summary(inputs.back()).abs_min;
    return std::max(grown, std::min(1.0, 2 * inherited * spread));
  }
  // The least error carries some elements across a step.
  if (is_one_of(stem,
                "tan sqrt sign sgn round floor ceil trunc threshold_backward hardtanh_backward "
                "leaky_relu_backward"))
    return std::max(grown, std::sqrt(inherited));
  // These turn the absolute error of their argument into a relative one.
  if (stem.contains("attention") || stem == "flash_attn_ext")
    return grown *
           std::max(2.0, 2 * graph.rms(inputs[0]) * graph.rms(inputs[inputs.size() > 1 ? 1 : 0]));
  if (is_exponential) return grown * std::max(2.0, 2 * graph.rms(inputs[0]));
  const bool is_linear =
      node.moves || is_one_of(stem, "add sub mul div neg scale mm addmm bmm mul_mat matmul gemm");
  return is_linear ? grown : 2 * grown;
}

}  // namespace tensorblame
