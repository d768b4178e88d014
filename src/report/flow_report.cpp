#include <fmt/format.h>

#include <set>

#include "report/hit_report.h"
#include "report/text.h"

namespace tensorblame {

std::string flow_text(std::span<const LayerFlow> layers) {
  std::set<std::int64_t> all_steps;
  for (const LayerFlow& layer : layers) {
    for (const auto& [step, point] : layer.steps) all_steps.insert(step);
  }
  std::vector<std::int64_t> steps(all_steps.begin(), all_steps.end());
  if (constexpr std::size_t columns = 5; steps.size() > columns) {
    for (std::size_t i = 0; i < columns; ++i)
      steps[i] = steps[i * (steps.size() - 1) / (columns - 1)];
    steps.resize(columns);
  }
  const auto number = [](double value) {
    return std::isnan(value) ? "-" : std::isinf(value) ? "NaN/Inf" : fmt::format("{:.1e}", value);
  };
  std::vector<std::vector<std::string>> rows{{"layer"}};
  for (const std::int64_t step : steps) rows[0].push_back(fmt::format("step {}", step));
  for (const LayerFlow& layer : layers) {
    auto& row = rows.emplace_back(
        1, printable(layer.layer) + (layer.rank >= 0 ? fmt::format(" (rank {})", layer.rank) : ""));
    for (const std::int64_t step : steps) {
      const auto found =
          std::ranges::lower_bound(layer.steps, step, {}, [](auto& x) { return x.first; });
      const FlowPoint point =
          found != layer.steps.end() && found->first == step ? found->second : FlowPoint{};
      row.push_back(number(point.gradient_norm) + " / " + number(point.update_ratio));
    }
  }
  return table(rows) +
         "each cell is the gradient's norm / the update ratio, which is sampled for large "
         "weights\n";
}

std::string flow_json(std::span<const LayerFlow> layers) {
  JsonWriter json;
  json.object([&] {
    json.key("layers").array(layers, [&](const LayerFlow& layer) {
      json.object([&] {
        json.field("layer", layer.layer);
        json.field("rank", only_if(layer.rank >= 0, layer.rank));
        json.key("steps").array(layer.steps, [&](const auto& entry) {
          json.object([&] {
            json.field("step", entry.first);
            json.field("gradient_norm", if_number(entry.second.gradient_norm));
            json.field("update_ratio", if_number(entry.second.update_ratio));
          });
        });
      });
    });
  });
  return json.str();
}

}  // namespace tensorblame
