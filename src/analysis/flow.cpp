#include "analysis/flow.h"

#include <algorithm>

#include "kernels/change.h"

namespace tensorblame {

std::string layer_of(const Item& item) {
  if (!item.op.empty() || item.role == Role::activation) {
    if (!item.module.empty() || item.file.empty())
      return item.module.empty() ? item.name : item.module;
    return item.file.substr(item.file.rfind('/') + 1) + ":" + std::to_string(item.line);
  }
  std::string_view name = item.name;
  if (item.role == Role::gradient && name.ends_with(".grad")) name.remove_suffix(5);
  return std::string(name.substr(0, name.rfind('.')));
}

FlowBuilder::Known& FlowBuilder::known(const Item& item) {
  const auto [tensor, is_new] = tensors_[item.rank].try_emplace(item.name);
  if (!is_new) return tensor->second;
  const std::string layer = layer_of({.name = item.name, .role = item.role});
  const auto [number, is_new_layer] =
      layer_numbers_.try_emplace({item.rank, layer}, layers_.size());
  if (is_new_layer) layers_.push_back({layer, item.rank});
  updates_.resize(layers_.size());
  points_.resize(layers_.size());
  // Weights are first seen as their modules are, which is breadth first.
  if (item.role == Role::gradient) order_.try_emplace(layer, order_.size() + 1);
  tensor->second.layer = number->second;
  return tensor->second;
}

void FlowBuilder::add(Item& item) {
  const bool is_gradient = item.role == Role::gradient;
  if (item.is_intermediate || item.step < 0 || !item.skipped.empty() ||
      !(is_gradient || item.role == Role::weight))
    return;
  Known& tensor = known(item);
  const auto point_at = [&steps = points_[tensor.layer]](std::int64_t step) -> FlowPoint& {
    return steps.try_emplace(steps.end(), step)->second;
  };
  const Summary& summary = item.summarize();
  if (is_gradient) {
    const double norm = summary.non_finite() > 0 ? INFINITY
                        : summary.count > 0      ? summary.norm()
                                                 : 0;
    double& total = point_at(item.step).gradient_norm;
    total = std::isnan(total) ? norm : std::hypot(total, norm);
    return;
  }
  if (summary.non_finite() > 0 && item.step > 0) point_at(item.step - 1).update_ratio = INFINITY;
  const double before = std::exchange(tensor.abs_mean, summary.abs_mean);
  if (std::isnan(item.update_ratio * before) || item.step == 0 ||
      std::isinf(point_at(item.step - 1).update_ratio))
    return;
  Update& update = updates_[tensor.layer];
  if (update.step != item.step) update = {item.step};
  const double magnitude = (before + default_update_epsilon) * static_cast<double>(summary.count);
  update.change += item.update_ratio * magnitude;
  update.magnitude += magnitude;
  point_at(item.step - 1).update_ratio = update.change / update.magnitude;
}

std::vector<LayerFlow> FlowBuilder::finish() {
  for (std::size_t i = 0; i < layers_.size(); ++i)
    layers_[i].steps.assign(points_[i].begin(), points_[i].end());
  std::erase_if(layers_, [](const LayerFlow& layer) { return layer.steps.empty(); });
  std::ranges::stable_sort(
      layers_, {}, [&](const LayerFlow& flow) { return std::pair(flow.rank, order_[flow.layer]); });
  return std::move(layers_);
}

std::vector<LayerFlow> gradient_flow(const Source& source) {
  FlowBuilder flow;
  source.for_each([&](Item& item) { flow.add(item); });
  return flow.finish();
}

}  // namespace tensorblame
