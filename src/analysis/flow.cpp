#include "analysis/flow.h"

#include <algorithm>

#include "kernels/change.h"

namespace tensorblame {

std::vector<LayerFlow> gradient_flow(const Source& source) {
  struct Totals {
    double change = 0;
    double magnitude = 0;
  };
  std::vector<LayerFlow> layers;
  std::map<std::pair<std::int64_t, std::string>, std::size_t> index;
  std::map<std::pair<std::size_t, std::int64_t>, Totals> updates;
  std::map<std::pair<std::int64_t, std::string>, double> magnitudes;
  std::map<std::string, std::size_t> optimizer_order;
  source.for_each([&](Item& item) {
    const bool is_gradient = item.role == Role::gradient;
    if (item.is_intermediate || item.step < 0 || !item.skipped.empty() ||
        !(is_gradient || item.role == Role::weight))
      return;
    std::string_view layer = item.name;
    if (is_gradient && layer.ends_with(".grad")) layer.remove_suffix(5);
    layer = layer.substr(0, layer.rfind('.'));
    const auto [found, added] = index.try_emplace({item.rank, std::string(layer)}, layers.size());
    if (added) layers.push_back({std::string(layer), item.rank});
    auto& steps = layers[found->second].steps;
    const Summary& summary = item.summarize();
    if (is_gradient) {
      optimizer_order.try_emplace(std::string(layer), optimizer_order.size() + 1);
      const double norm = summary.non_finite() > 0 ? INFINITY
                          : summary.count > 0      ? summary.norm()
                                                   : 0;
      double& total = steps[item.step].gradient_norm;
      total = std::isnan(total) ? norm : std::hypot(total, norm);
      return;
    }
    const double before = std::exchange(magnitudes[{item.rank, item.name}], summary.abs_mean);
    if (std::isnan(item.update_ratio * before) || item.step == 0) return;
    Totals& totals = updates[{found->second, item.step}];
    const auto count = static_cast<double>(summary.count);
    totals.change += item.update_ratio * (before + default_update_epsilon) * count;
    totals.magnitude += (before + default_update_epsilon) * count;
    steps[item.step - 1].update_ratio = totals.change / totals.magnitude;
  });
  std::erase_if(layers, [](const LayerFlow& layer) { return layer.steps.empty(); });
  std::ranges::stable_sort(layers, {}, [&](const LayerFlow& flow) {
    return std::pair(flow.rank, optimizer_order[flow.layer]);
  });
  return layers;
}

}  // namespace tensorblame
