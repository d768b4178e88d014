#include "analysis/diff/tails.h"

#include <algorithm>

#include "analysis/diff/alignment.h"
#include "analysis/diff/masks.h"
#include "analysis/diff/noise.h"
#include "tensor/words.h"

namespace tensorblame {
namespace {

/// Its output is then just the part that it wrote, however small.
bool writes_in_place(const Node& node) { return node.item.op.ends_with('_'); }

/// The elements that an op read of its largest input, which may be a slice of that node.
std::int64_t largest_read(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  std::int64_t largest = 0;
  if (node.item.call != nullptr) {
    for (const Read& read : node.item.call->reads)
      largest = std::max(largest, read.in_buffer ? element_count(read.in_buffer->shape) : 0);
  }
  if (largest > 0) return largest;
  for (const NodeId input : node.inputs) largest = std::max(largest, graph[input].size);
  return largest;
}

}  // namespace

bool is_varied(Graph& graph, NodeId id) {
  return graph[id].is_float() && graph[id].size > 1 &&
         graph.summary(id).min < graph.summary(id).max;
}

bool is_constant(Graph& graph, NodeId id) {
  return graph[id].size > 1 && graph.summary(id).min == graph.summary(id).max;
}

Tails::Tails(Graph& graph, std::vector<bool> is_paired)
    : graph_(graph), is_paired_(std::move(is_paired)), places_(graph.size()) {
  find_ends();
  for (NodeId id = 0; id < graph.size(); ++id) {
    graph.has_edges() ? follow(id) : follow_in_dump(id);
    const Place& place = places_[id];
    has_open_work_ |= place.is_work;
    goes_on_ |= place.is_work || (place.is_open && computes(id) && last_pair_ < id);
  }
  if (graph.has_edges()) link_last_fill();
}

bool Tails::computes(NodeId id) const {
  const Node& node = graph_[id];
  return !node.is_ignored && node.is_float() &&
         (!graph_.has_edges() || (!node.is_leaf && !node.moves && !places_[id].is_from_weights));
}

void Tails::find_ends() {
  std::vector<bool> feeds_pair(graph_.size());
  std::vector<bool> leads_on(graph_.size());  // To a pair that is more than a copy of it.
  for (NodeId id = graph_.size(); id-- > 0;) {
    const Node& node = graph_[id];
    // A dump has only its order, so its last pair stands for all before it.
    if (!graph_.has_edges()) feeds_pair[id] = leads_on[id] = last_pair_.has_value();
    if (is_paired_[id] && !last_pair_) last_pair_ = id;
    for (const NodeId input : node.inputs) {
      feeds_pair[input] = feeds_pair[input] || feeds_pair[id] || is_paired_[id];
      leads_on[input] =
          leads_on[input] || leads_on[id] || (is_paired_[id] && node.is_float() && !node.moves);
    }
    places_[id].is_open = !is_paired_[id] && !feeds_pair[id] && !node.is_ignored &&
                          !(node.is_leaf && graph_.has_edges());
    const bool is_output = !graph_.has_edges() || (node.is_forward() && !node.is_weight);
    if (is_paired_[id] && !leads_on[id] && node.is_float() && is_output) places_[id].end = id;
  }
}

bool Tails::reduces(NodeId id) const {
  const Node& node = graph_[id];
  return !node.moves && !node.is_elementwise && !node.is_product && !writes_in_place(node) &&
         node.size < largest_read(graph_, id);
}

bool Tails::reads_out(NodeId id) const {
  const auto gives_probabilities = [&](NodeId other) {
    return is_one_of(graph_[other].stem, "softmax safe_softmax soft_max sigmoid");
  };
  const Node& node = graph_[id];
  // A second softmax is a well-known slip in an export.
  if (gives_probabilities(id)) return std::ranges::none_of(node.inputs, gives_probabilities);
  return !node.is_float() || reduces(id) ||
         is_one_of(node.stem, "log_softmax logsoftmax sort topk");
}

/// Whether an op applies a read-out to the values that it was taken from, as in `x / x.norm()`.
/// That changes them, unless it is a softmax that is written out.
bool Tails::applies_read_out(NodeId id) {
  const Node& node = graph_[id];
  const bool reads_values = std::ranges::any_of(node.inputs, [&](NodeId input) {
    return places_[input].end && !places_[input].is_read_out && graph_[input].size == node.size &&
           is_varied(graph_, input);
  });
  if (!reads_values || !node.is_float()) return false;
  constexpr double rounding_of_sum = 0.01;
  const Summary& values = graph_.summary(id);
  const double row_sum = values.mean * static_cast<double>(squeezed(node.item.shape).end()[-1]);
  return !(values.min >= 0 && std::abs(row_sum - 1) < rounding_of_sum);
}

/// Ops that fill or mask are among those that move, but they do not keep a tensor's magnitude.
bool Tails::copies(NodeId id) {
  const Node& node = graph_[id];
  const bool overwrites = writes_in_place(node) || node.size == graph_[*places_[id].end].size;
  if (overwrites && is_constant(graph_, id) && !has_mask(graph_.summary(id))) return false;
  return node.moves && std::ranges::none_of(node.inputs, [&](NodeId input) {
           if (!places_[input].end || graph_[input].size != node.size) return false;
           const double rounding = epsilon_of_pair(graph_[input].item, node.item, 0);
           return std::abs(graph_.rms(id) - graph_.rms(input)) >
                  margin * rounding * graph_.rms(input);
         });
}

void Tails::follow(NodeId id) {
  const Node& node = graph_[id];
  Place& place = places_[id];
  const auto is_from_weights = [&](NodeId input) { return places_[input].is_from_weights; };
  place.is_from_weights =
      node.is_weight || (!node.inputs.empty() && std::ranges::all_of(node.inputs, is_from_weights));
  place.is_from_pair = is_paired_[id] || std::ranges::any_of(node.inputs, [&](NodeId input) {
                         return places_[input].is_from_pair;
                       });
  if (!place.is_open) return;

  for (const NodeId input : node.inputs) {
    const Place& before = places_[input];
    if (!before.end) continue;
    place.end = std::max(place.end, before.end);
    if (!place.change) place.change = before.change;
    // A loss is a read-out too, though it has a pair.
    place.is_read_out |= before.is_read_out || (graph_[input].size == 1 && reads_out(input));
    place.is_mixed |= before.is_mixed;
  }
  const bool only_branches_off =
      place.is_from_pair && !place.end && std::ranges::none_of(node.inputs, is_from_weights);
  place.is_work = node.is_product && !place.is_from_weights && !only_branches_off;
  if (!place.end) return;

  place.is_mixed |= std::ranges::count_if(
                        node.inputs, [&](NodeId input) { return is_varied(graph_, input); }) > 1;
  if (place.is_read_out && applies_read_out(id)) place.is_read_out = false;
  if (reads_out(id)) {
    place.is_read_out = true;
  } else if (!place.change && !copies(id)) {
    place.change = id;
  }
}

/// A dump names no op, so a read-out is known by its values: probabilities, or a few numbers.
void Tails::follow_in_dump(NodeId id) {
  Place& place = places_[id];
  if (!place.is_open || !last_pair_ || !graph_[id].is_float()) return;
  const Summary& values = graph_.summary(id);
  const bool are_probabilities = values.min >= 0 && values.max <= 1 && is_varied(graph_, id);
  place.end = last_pair_;
  place.is_read_out = are_probabilities || graph_[id].size < graph_[*last_pair_].size;
  if (!place.is_read_out) place.change = id;
}

/// `y.zero_()` and `zeros_like(y)` read no element of `y`, so no edge leads to them.
void Tails::link_last_fill() {
  if (!last_pair_ || !places_[*last_pair_].end) return;
  NodeId id = graph_.size() - 1;
  while (id > *last_pair_ && !(places_[id].is_open && graph_[id].is_float())) --id;
  const Node& node = graph_[id];
  const bool is_fill = id > *last_pair_ && is_constant(graph_, id) &&
                       std::ranges::none_of(node.inputs, [&](NodeId input) {
                         return graph_[input].is_float() && graph_[input].size > 1;
                       });
  if (!is_fill || places_[id].end || node.item.shape != graph_[*last_pair_].item.shape) return;
  places_[id].end = last_pair_;
  places_[id].change = id;
}

bool Tails::is_choice(NodeId id) const {
  const Node& node = graph_[id];
  return places_[id].is_open && places_[id].end && !node.is_float() &&
         node.item.dtype != DType::boolean &&
         std::ranges::any_of(node.inputs, [&](NodeId input) { return graph_[input].is_float(); });
}

bool Tails::is_last_value(NodeId id) const {
  return places_[id].is_open && places_[id].end && graph_[id].is_float() &&
         std::ranges::all_of(graph_[id].readers, [&](NodeId reader) { return reads_out(reader); });
}

bool Tails::is_result(NodeId id) const { return is_last_value(id) && graph_[id].readers.empty(); }

}  // namespace tensorblame
