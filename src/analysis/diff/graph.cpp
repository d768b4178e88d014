#include "analysis/diff/graph.h"

#include <algorithm>

#include "analysis/blame/op_type.h"
#include "analysis/diff/arrays.h"
#include "tensor/words.h"

namespace tensorblame {
namespace {

constexpr std::int64_t most_loaded_bytes = std::int64_t{2} << 30;
constexpr std::size_t most_loaded_tensors = 4096;  // Each may be a mapping.

/// Runtimes have many variants of each, such as MatMulNBits or `_int_mm`.
bool is_product(std::string_view stem) {
  return stem.ends_with("mm") || is_one_of(stem, "mv addmv einsum flash_attn_ext") ||
         (stem.starts_with("conv") && !stem.starts_with("convert")) || stem.contains("matmul") ||
         stem.contains("mul_mat") || stem.contains("attention");
}

}  // namespace

bool draws_random_numbers(const Node& node) {
  return is_one_of(
      node.stem,
      "rand randn randint randperm rand_like randn_like randint_like normal uniform random "
      "bernoulli exponential multinomial dropout poisson");
}

Graph::Graph(const Source& source) : losses_(losses_of(source)) {
  std::vector<std::string> gaps = source.for_each([&](Item& item) { add(item); });
  std::ranges::move(gaps, std::back_inserter(gaps_));
  ignore_unused_random_fills();
  if (!has_edges()) return;
  // The record of a parameter or gradient at each step repeats what the ops wrote, and what
  // an op saves for a backward pass is no result.
  for (Node& node : nodes_) {
    const bool is_by_product = node.item.call != nullptr && node.item.call->slot > 0 &&
                               is_one_of(node.stem,
                                         "layer_norm batch_norm group_norm fused_rms_norm "
                                         "scaled_dot_product_flash_attention_for_cpu");
    node.is_ignored |= node.readers.empty() &&
                       (is_by_product || (node.is_leaf && node.item.role != Role::activation));
  }
}

std::optional<NodeId> Graph::find(std::uint64_t item_id) const {
  const auto found = by_id_.find(item_id);
  return found != by_id_.end() ? std::optional(found->second) : std::nullopt;
}

void Graph::add(Item& item) {
  if (!item.skipped.empty()) {
    losses_.skipped.insert(item.name);
    if (item.is_unread_tensor) losses_.unread_tensors.insert(item.name);
    return gaps_.push_back(item.name + " (" + item.skipped + ")");
  }
  if (item.id == 0 && item.role == Role::activation && has_edges()) {
    // A module's output, which is the result of one of the last few ops under another name.
    for (NodeId back = 1; back <= std::min<NodeId>(size(), 4); ++back) {
      const NodeId id = size() - back;
      const Item& earlier = nodes_[id].item;
      const bool is_same = item.inputs.empty()
                               ? earlier.summary && item.summary &&
                                     earlier.summary->count == item.summary->count &&
                                     earlier.summary->min == item.summary->min &&
                                     earlier.summary->max == item.summary->max
                               : earlier.id == item.inputs.front();
      if (is_same) return nodes_[id].aliases.push_back(item.name);
    }
    if (const auto source = item.inputs.empty() ? std::nullopt : find(item.inputs.front()))
      return nodes_[*source].aliases.push_back(item.name);
  }

  const NodeId id = size();
  const bool has_op = item.id != 0 && !item.op.empty();
  if (has_op && runtime_ != Runtime::pytorch)
    runtime_ = item.op.starts_with("aten::") ? Runtime::pytorch : Runtime::other;
  has_activations_ |= item.role == Role::activation || item.role == Role::gradient;
  has_values_ |= item.values != nullptr;
  if (item.id != 0) by_id_[item.id] = id;
  Node& node = nodes_.emplace_back(Node{.item = std::move(item)});
  node.size = element_count(node.item.shape);
  node.is_leaf = !has_op;
  node.is_weight = node.item.role == Role::weight;
  node.is_ignored = node.size == 0 || node.item.is_copy;
  if (runtime_ == Runtime::other && !node.is_weight && node.is_float()) link_if_fed_back(id);
  if (!has_op) return;
  const OpType& type = *op_type(node.item.kernel.empty() ? node.item.op : node.item.kernel);
  node.stem = type.stem;
  node.moves = type.effect == Effect::moves || type.effect == Effect::imports;
  add_edges(id);
  const bool reads_matrix = !node.moves && std::ranges::any_of(node.inputs, [&](NodeId input) {
    return nodes_[input].is_matrix();
  });
  has_matrices_ |= reads_matrix;
  node.is_elementwise = type.flow == Flow::elementwise;
  node.is_product = is_product(node.stem) || (reads_matrix && !node.is_elementwise);
}

/// A program may hand one step's output to the next as an input, as with a cache of keys.
void Graph::link_if_fed_back(NodeId id) {
  Node& node = nodes_[id];
  if (node.item.values == nullptr || node.size < 32) return;
  const Summary& values = summary(id);
  if (!(values.min < values.max) || values.zero > values.count / 2) return;
  const std::tuple key(values.count, values.negative, static_cast<float>(values.min),
                       static_cast<float>(values.max));
  const auto [entry, is_new] = by_contents_.try_emplace(key, id);
  if (node.is_leaf && !is_new && !nodes_[entry->second].is_leaf) {
    node.is_leaf = false;
    node.moves = true;
    node.inputs = {entry->second};
    nodes_[entry->second].readers.push_back(id);
  }
  entry->second = id;
}

void Graph::add_edges(NodeId id) {
  Node& node = nodes_[id];
  const auto add_edge = [&](std::optional<NodeId> input) {
    if (!input || *input == id || std::ranges::contains(node.inputs, *input)) return;
    node.inputs.push_back(*input);
    nodes_[*input].readers.push_back(id);
    nodes_[*input].is_ignored = nodes_[*input].size == 0;
  };
  const std::vector<Read> no_reads;
  const std::vector<Read>& reads = node.item.call != nullptr ? node.item.call->reads : no_reads;
  // A loader may only have mapped a buffer, or filled it as bytes. Then its own copy stands for it.
  std::vector<std::uint64_t> superseded;
  for (const Read& read : reads) {
    const auto writer = find(read.writer);
    const bool is_loaded =
        read.own != 0 &&
        (!writer || (read.is_weight && nodes_[*writer].item.dtype != read.in_buffer->dtype));
    if (is_loaded) superseded.push_back(read.writer);
    add_edge(is_loaded ? find(read.own) : writer);
  }
  for (const std::uint64_t item_id : node.item.inputs) {
    if (!std::ranges::contains(superseded, item_id)) add_edge(find(item_id));
  }
  for (const Read& read : reads) {
    const auto weight =
        read.is_weight ? find(read.own != 0 ? read.own : read.writer) : std::nullopt;
    if (!weight || std::exchange(nodes_[*weight].is_weight, true) || read.name.empty()) continue;
    nodes_[*weight].aliases.insert(nodes_[*weight].aliases.begin(), read.name);
  }
}

/// A model is often filled at random, with no seed, and then loaded.
void Graph::ignore_unused_random_fills() {
  std::vector<bool> is_used(size());
  for (NodeId id = size(); id-- > 0;) {
    const Node& node = nodes_[id];
    is_used[id] = node.inputs.size() > 1 || !node.item.module.empty() ||
                  std::ranges::any_of(node.readers, [&](NodeId reader) { return is_used[reader]; });
  }
  if (!std::ranges::contains(is_used, true)) return;
  for (NodeId id = 0; id < size(); ++id) {
    Node& node = nodes_[id];
    const bool follows_ignored = node.inputs.size() == 1 && nodes_[node.inputs[0]].is_ignored;
    const bool is_fill = draws_random_numbers(node) && node.item.op.ends_with('_');
    node.is_ignored |= !is_used[id] && (is_fill || follows_ignored);
  }
}

Tensor Graph::values(NodeId id) {
  if (const auto found = loaded_index_.find(id); found != loaded_index_.end()) {
    loaded_.splice(loaded_.begin(), loaded_, found->second);
    return loaded_.front().second;
  }
  const auto cost = [](const Tensor& tensor) { return tensor.is_writable() ? tensor.nbytes() : 0; };
  Tensor tensor = dense(nodes_[id].item.values->load());
  loaded_bytes_ += cost(tensor);
  while (!loaded_.empty() &&
         (loaded_bytes_ > most_loaded_bytes || loaded_.size() >= most_loaded_tensors)) {
    loaded_bytes_ -= cost(loaded_.back().second);
    loaded_index_.erase(loaded_.back().first);
    loaded_.pop_back();
  }
  loaded_.emplace_front(id, tensor);
  loaded_index_[id] = loaded_.begin();
  return tensor;
}

double Graph::rms(NodeId id) {
  const Summary& values = summary(id);
  return values.finite() > 0 ? std::hypot(values.mean, values.std) : 0;
}

bool Graph::reads_weight(NodeId id) const {
  return std::ranges::any_of(nodes_[id].inputs, [&](NodeId input) {
    return nodes_[input].is_weight && nodes_[input].size >= 16;
  });
}

}  // namespace tensorblame
