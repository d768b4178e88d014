#include "analysis/diff/replay.h"

#include <algorithm>
#include <set>

#include "analysis/diff/arrays.h"
#include "kernels/convert.h"

namespace tensorblame {
namespace {

constexpr std::size_t longest_stretch = 4096;
constexpr std::size_t most_kept_weights = 8;

DType replay_dtype(DType dtype) {
  return is_float(dtype) && dtype != DType::float64 ? DType::float32 : dtype;
}

/// A placement that was recorded in one dtype, over memory that holds its replay dtype.
View view_in(const Tensor& memory, const Placement& placement) {
  View view(nullptr, replay_dtype(placement.dtype), placement.shape);
  const std::int64_t scale = itemsize(view.dtype) / itemsize(placement.dtype);
  __int128_t end = static_cast<__int128_t>(placement.offset) * scale + itemsize(view.dtype);
  bool is_sound = placement.offset >= 0 && placement.strides.size() == view.rank();
  for (std::size_t axis = 0; is_sound && axis < view.rank() && view.size() > 0; ++axis) {
    end += static_cast<__int128_t>(view.shape[axis] - 1) * placement.strides[axis] * scale;
    is_sound = placement.strides[axis] >= 0 &&
               placement.strides[axis] <= memory.nbytes() + (view.shape[axis] == 1 ? INT32_MAX : 0);
    if (is_sound) view.strides[axis] = placement.strides[axis] * scale;
  }
  if (view.size() == 0) return view;
  if (!is_sound || end > memory.nbytes()) throw ReplayError("an op reads outside what was kept");
  view.data = memory.view().bytes() + placement.offset * scale;
  return view;
}

/// A node's values, laid out as they were in its buffer.
Tensor as_in_memory(const Item& item, const Tensor& values) {
  View recorded(nullptr, item.dtype, item.shape);
  if (item.memory_strides.size() == item.shape.size()) recorded.strides = item.memory_strides;
  if (recorded.is_dense()) return values;
  Tensor memory(values.dtype(), {values.size()});
  scatter(values.view().bytes(), view_in(memory, {item.dtype, item.shape, recorded.strides}));
  return memory;
}

Placement placement_in_own(const Read& read) {
  return {read.in_buffer->dtype, read.in_buffer->shape, read.own_strides};
}

Tensor recorded(Graph& graph, NodeId id) {
  const Item& item = graph[id].item;
  if (graph[id].size == 0) return {replay_dtype(item.dtype), item.shape};
  if (item.values == nullptr) throw ReplayError("the values of some tensors were not kept");
  return converted(graph.values(id), replay_dtype(item.dtype));
}

NodeId holder_of(const Graph& graph, const Read& read) {
  const auto id = graph.find(read.own != 0 ? read.own : read.writer);
  if (!id || !read.in_buffer) throw ReplayError("the values of some tensors were not kept");
  return *id;
}

Tensor borrowed(const Tensor& memory, const Read& read) {
  return Tensor::borrow(view_in(memory, read.own != 0 ? placement_in_own(read) : *read.in_buffer),
                        std::make_shared<Tensor>(memory));
}

}  // namespace

Stretch stretch_to(const Graph& reference, NodeId target,
                   const std::function<std::vector<Overlay>(NodeId)>& overlays_of) {
  Stretch stretch{target};
  std::set<NodeId> waiting{target};
  while (!waiting.empty() && !stretch.is_too_long) {
    const NodeId id = waiting.extract(std::prev(waiting.end())).value();
    const Node& node = reference[id];
    stretch.nodes.push_back(id);
    stretch.is_too_long = stretch.nodes.size() > longest_stretch;
    if (auto overlays = overlays_of(id); !overlays.empty()) {
      stretch.overlays[id] = std::move(overlays);
    } else if (!node.is_leaf && (!node.is_weight || id == target)) {
      stretch.computed.push_back(id);
      waiting.insert(node.inputs.begin(), node.inputs.end());
    }
  }
  std::ranges::reverse(stretch.nodes);
  std::ranges::reverse(stretch.computed);
  return stretch;
}

Tensor recorded_input(Graph& graph, const Read& read) {
  const NodeId holder = holder_of(graph, read);
  return dense(borrowed(as_in_memory(graph[holder].item, recorded(graph, holder)), read));
}

class Replayer::Run {
 public:
  Run(Replayer& owner, const Stretch& stretch, const Precision* noise, std::uint64_t seed)
      : owner_(owner), graph_(owner.reference_), stretch_(stretch), noise_(noise), seed_(seed) {}

  Tensor result() {
    for (const NodeId id : stretch_.nodes) {
      const Node& node = graph_[id];
      if (stretch_.overlays.contains(id)) {
        changed_.insert(id);
        keep(id, overlaid(id));
      } else if (std::ranges::binary_search(stretch_.computed, id) && node.size > 0) {
        compute(id);
      } else if (noise_ != nullptr && node.is_weight && node.item.values != nullptr) {
        values_.emplace(id, with_weight_noise(recorded(graph_, id), id));
        changed_.insert(id);
      }
    }
    if (owner_.weights_.size() > most_kept_weights)
      std::erase_if(owner_.weights_, [&](const auto& entry) {
        return !stretch_.overlays.contains(std::get<0>(entry.first));
      });
    return value_of(stretch_.target);
  }

 private:
  Tensor value_of(NodeId id) {
    const auto found = values_.find(id);
    return found != values_.end() ? found->second : recorded(graph_, id);
  }

  std::uint64_t seed_for(NodeId id) const { return seed_ * graph_.size() + id; }

  void keep(NodeId id, const Tensor& values) {
    const bool is_rounded = noise_ != nullptr && id != stretch_.target && !graph_[id].is_weight;
    // What depends on nothing of the candidate's, such as a table of angles, is seldom coarse.
    const double epsilon = !is_rounded             ? 0
                           : changed_.contains(id) ? noise_->epsilon
                                                   : epsilon_of(values.dtype());
    values_.emplace(id, is_rounded ? perturbed(values, epsilon, seed_for(id)) : values);
  }

  Tensor with_weight_noise(const Tensor& weight, NodeId id) const {
    if (!graph_[id].is_matrix()) return perturbed(weight, noise_->epsilon, seed_for(id));
    if (noise_->block > weight.size())
      return perturbed_in_blocks(perturbed(weight, noise_->weights, seed_for(id)), noise_->block,
                                 ~seed_for(id));
    return noise_->weights > epsilon_of(DType::float32)
               ? perturbed(weight, noise_->weights, seed_for(id))
               : weight;
  }

  Tensor overlaid(NodeId id) {
    const Node& node = graph_[id];
    const std::vector<Overlay>& overlays = stretch_.overlays.at(id);
    const auto [last, alignment, scale] = overlays.back();
    const std::tuple key(id, last, alignment, scale);
    if (const auto known = owner_.weights_.find(key); known != owner_.weights_.end())
      return known->second;

    const DType dtype = replay_dtype(node.item.dtype);
    const bool is_whole = alignment->size() == node.size;
    std::optional<Tensor> values;
    if (is_whole && scale == 1 && alignment->describe().empty()) {
      const auto owner = std::make_shared<Tensor>(converted(owner_.candidate_.values(last), dtype));
      values = Tensor::borrow({owner->view().data, dtype, node.item.shape}, owner);
    } else {
      values = is_whole ? Tensor(dtype, node.item.shape) : recorded(graph_, id).clone();
      for (const Overlay& overlay : is_whole ? std::span(overlays).last(1) : std::span(overlays)) {
        const Tensor source = owner_.candidate_.values(overlay.candidate);
        overlay.alignment->put(overlay.scale == 1 ? source : scaled(source, overlay.scale),
                               *values);
      }
    }
    if (node.is_weight) owner_.weights_.emplace(key, *values);
    return *values;
  }

  /// The stored elements, under whatever has changed among the writes that made them.
  Tensor with_changed_writes(const Read& read, const Tensor& stored) {
    std::vector<NodeId> writes;
    for (auto id = graph_.find(read.writer); id;) {
      const auto& call = graph_[*id].item.call;
      if (changed_.contains(*id)) writes.push_back(*id);
      const auto earlier =
          call != nullptr && values_.contains(*id) ? graph_.find(call->replaces) : std::nullopt;
      id = earlier < id ? earlier : std::nullopt;
    }
    if (writes.empty() || read.is_weight) return stored;
    std::vector<Placement> placements{*read.in_buffer};
    for (const NodeId id : writes) {
      const auto& call = graph_[id].item.call;
      if (call == nullptr || !call->in_buffer || call->in_buffer->dtype != read.in_buffer->dtype)
        throw ReplayError("a tensor is read as another dtype than it was written in");
      placements.push_back(*call->in_buffer);
    }
    double end = 0;
    for (const auto& [dtype, shape, strides, offset] : placements) {
      auto last = static_cast<double>(offset);
      for (std::size_t axis = 0; axis < shape.size(); ++axis)
        last += static_cast<double>(shape[axis] - 1) * static_cast<double>(strides[axis]);
      end = std::max(end, last / itemsize(dtype) + 1);
    }
    if (16 * end > largest_decoded) throw ReplayError("an op writes into a very large tensor");
    const Tensor memory(stored.dtype(), {static_cast<std::int64_t>(end)});
    scatter(dense(stored).view().bytes(), view_in(memory, placements[0]));
    for (std::size_t i = writes.size(); i-- > 0;)
      scatter(value_of(writes[i]).view().bytes(), view_in(memory, placements[i + 1]));
    return Tensor::borrow(view_in(memory, placements[0]), std::make_shared<Tensor>(memory));
  }

  Tensor input_of(NodeId id, const Read& read) {
    if (read.in_buffer && element_count(read.in_buffer->shape) == 0)
      return {replay_dtype(read.in_buffer->dtype), read.in_buffer->shape};
    const NodeId holder = holder_of(graph_, read);
    Tensor memory = as_in_memory(graph_[holder].item, value_of(holder));
    if (noise_ != nullptr && noise_->block > 0 && !read.is_weight && is_product(id))
      memory = perturbed_in_blocks(memory, noise_->block, ~seed_for(id));
    const Tensor input = borrowed(memory, read);
    return read.own != 0 ? with_changed_writes(read, input) : input;
  }

  bool is_product(NodeId id) const {
    return std::ranges::any_of(graph_[id].inputs,
                               [&](NodeId input) { return graph_[input].is_matrix(); });
  }

  void compute(NodeId id) {
    const Node& node = graph_[id];
    const bool has_changed =
        std::ranges::any_of(node.inputs, [&](NodeId input) { return changed_.contains(input); });
    if (has_changed) changed_.insert(id);
    try {
      if (has_changed || (node.is_float() && !node.inputs.empty())) {
        const auto& call = node.item.call;
        if (call == nullptr || call->text.empty())
          throw ReplayError(node.item.op + " was not recorded with its arguments");
        std::vector<Tensor> inputs;
        std::vector<View> views;
        for (const Read& read : call->reads)
          views.push_back(inputs.emplace_back(input_of(id, read)).view());
        return keep(
            id, owner_.worker_.run(*call, views, replay_dtype(node.item.dtype), node.item.shape));
      }
    } catch (const ReplayError&) {
      if (has_changed) throw;
    }
    if (node.item.values != nullptr) keep(id, recorded(graph_, id));
  }

  Replayer& owner_;
  Graph& graph_;
  const Stretch& stretch_;
  const Precision* noise_;
  std::uint64_t seed_;
  std::map<NodeId, Tensor> values_;
  std::set<NodeId> changed_;
};

Tensor Replayer::run(const Stretch& stretch, const Precision* noise, std::uint64_t seed) {
  if (stretch.is_too_long) throw ReplayError("too many ops lie between one pair and the next");
  return Run(*this, stretch, noise, seed).result();
}

}  // namespace tensorblame
