#include "view/charts.h"

#include <algorithm>
#include <unordered_map>

#include "report/columns.h"

namespace tensorblame::view {
namespace {

constexpr std::size_t most_columns = 120;
constexpr std::size_t most_rows = 400;
constexpr std::size_t most_points = 400;

/// Calls its argument with each sample's row, step, magnitude and marks.
using Samples =
    std::function<void(const std::function<void(std::size_t, std::int64_t, double, unsigned)>&)>;

/// The steps that there are, in bins. A stretch that the budget dropped takes no room.
class StepBins {
 public:
  StepBins(const Samples& samples, std::size_t most) {
    std::vector<std::int64_t> steps;
    std::unordered_map<std::int64_t, std::size_t> positions;
    // Each rank or layer goes through the same steps, so few have to be looked up.
    samples([&, at = std::size_t{0}](std::size_t, std::int64_t step, double, unsigned) mutable {
      if (at < steps.size() && steps[at] == step) return;
      ++at;
      if (at < steps.size() && steps[at] == step) return;
      at = positions.try_emplace(step, steps.size()).first->second;
      if (at == steps.size()) steps.push_back(step);
    });
    std::ranges::sort(steps);
    const std::size_t bins = std::min(steps.size(), most);
    for (std::size_t bin = 0; bin < bins; ++bin) {
      firsts.push_back(steps[bin * steps.size() / bins]);
      lasts.push_back(steps[(bin + 1) * steps.size() / bins - 1]);
    }
  }

  std::size_t bin_of(std::int64_t step) {
    if (step < firsts[latest_] || step > lasts[latest_])
      latest_ = std::ranges::lower_bound(lasts, step) - lasts.begin();
    return latest_;
  }

  std::vector<std::int64_t> firsts;
  std::vector<std::int64_t> lasts;

 private:
  std::size_t latest_ = 0;
};

struct Window {
  explicit Window(const Query& query)
      : rank(query.integer("rank")),
        from(query.integer("from").value_or(INT64_MIN)),
        to(query.integer("to").value_or(INT64_MAX)) {}

  bool has_rank(std::int64_t other) const { return rank.value_or(other) == other; }
  bool has_step(std::int64_t step) const { return from <= step && step <= to; }

  std::optional<std::int64_t> rank;
  std::int64_t from;
  std::int64_t to;
};

/// Numbers labels in order of appearance.
struct Labels {
  std::vector<std::string> texts;
  std::unordered_map<std::string, std::size_t> numbers;

  std::size_t number_of(const std::string& text) {
    const auto [entry, is_new] = numbers.try_emplace(text, texts.size());
    if (is_new) texts.push_back(text);
    return entry->second;
  }
};

/// Empty for a series that the grid leaves out.
std::string label_in(std::string_view kind, const Item& item) {
  if (!can_be_non_finite(item.dtype)) return {};
  const bool is_gradient = item.role == Role::gradient;
  if (kind == "ranks")
    return item.rank >= 0 && item.role != Role::weight ? std::to_string(item.rank) : "";
  const bool is_shown = kind == "weights" ? item.role == Role::weight && item.op.empty()
                        : kind == "backward"
                            ? is_gradient && item.is_intermediate
                            : item.role == Role::activation && !item.is_update &&
                                  (kind == "ops" || !item.is_intermediate || item.module.empty());
  return is_shown ? layer_of(item) : "";
}

Samples index_samples(const Index& index, std::string_view kind, const Window& window,
                      Labels& labels) {
  constexpr std::size_t left_out = SIZE_MAX;
  std::vector<std::size_t> label_of;
  for (const auto& [item, follower] : index.series()) {
    const std::string label = window.has_rank(item.rank) ? label_in(kind, item) : "";
    label_of.push_back(label.empty() ? left_out : labels.number_of(label));
  }
  return [&index, &window, label_of](const auto& visit) {
    for (const Index::Row& row : index.rows()) {
      if (label_of[row.series] == left_out || !window.has_step(row.step)) continue;
      visit(label_of[row.series], row.step, row.peak, row.marks);
    }
  };
}

Samples flow_samples(std::span<const LayerFlow> flow, double FlowPoint::* field,
                     const Window& window, Labels& labels) {
  for (const LayerFlow& layer : flow) labels.number_of(layer.layer);
  return [flow, field, &window, &labels](const auto& visit) {
    for (const LayerFlow& layer : flow) {
      if (!window.has_rank(layer.rank)) continue;
      const std::size_t label = labels.number_of(layer.layer);
      for (const auto& [step, point] : layer.steps) {
        const double value = point.*field;
        if (window.has_step(step) && !std::isnan(value))
          visit(label, step, std::isinf(value) ? 0 : value, std::isinf(value) ? Index::has_nan : 0);
      }
    }
  };
}

Samples total_gradient_norms(std::span<const LayerFlow> flow, const Window& window) {
  return [flow, &window](const auto& visit) {
    std::unordered_map<std::int64_t, double> squares;
    for (std::size_t i = 0; i < flow.size(); ++i) {
      if (!window.has_rank(flow[i].rank)) continue;
      for (const auto& [step, point] : flow[i].steps) {
        if (window.has_step(step) && !std::isnan(point.gradient_norm))
          squares[step] += point.gradient_norm * point.gradient_norm;
      }
      if (i + 1 < flow.size() && flow[i + 1].rank == flow[i].rank) continue;
      for (const auto& [step, sum] : std::exchange(squares, {}))
        visit(0, step, std::isinf(sum) ? Summary::none : std::sqrt(sum),
              std::isinf(sum) ? Index::has_nan : 0);
    }
  };
}

Samples named_samples(const Index& index, const Query& query, const Window& window) {
  const std::string name = query.text("name");
  const Column& column = column_named(query.text("stat").empty() ? "abs_max" : query.text("stat"));
  std::vector<char> fits;
  for (const auto& [item, follower] : index.series())
    fits.push_back(item.name == name && window.has_rank(item.rank));
  std::vector<std::tuple<std::int64_t, double, unsigned>> points;
  Item item;
  for (std::size_t at = 0; at < index.rows().size(); ++at) {
    const Index::Row& row = index.rows()[at];
    if (fits[row.series] == 0 || !window.has_step(row.step)) continue;
    item.summary = index.summary(at);
    const Cell cell = column.of(item);
    const auto* count = std::get_if<std::int64_t>(&cell);
    const auto* real = std::get_if<double>(&cell);
    points.emplace_back(row.step,
                        real != nullptr    ? *real
                        : count != nullptr ? static_cast<double>(*count)
                                           : Summary::none,
                        row.marks);
  }
  return [points = std::move(points)](const auto& visit) {
    for (const auto& [step, value, marks] : points) visit(0, step, value, marks);
  };
}

/// A chart needs no more, and its page is smaller for it.
std::optional<double> to_four_digits(double value) {
  return if_number(std::isfinite(value) ? std::strtod(fmt::format("{:.3e}", value).c_str(), nullptr)
                                        : Summary::none);
}

/// The ends of the colour scale, which a few tiny or huge cells must not stretch.
std::pair<double, double> colour_range(std::vector<double> peaks) {
  std::erase_if(peaks, [](double peak) { return !(peak > 0); });
  if (peaks.empty()) return {0.1, 10};
  std::ranges::sort(peaks);
  const double median = peaks[peaks.size() / 2];
  const double low =
      std::pow(10, std::floor(std::log10(std::max(peaks[peaks.size() / 50], median * 1e-4))));
  const double high = std::pow(10, std::ceil(std::log10(std::min(peaks.back(), median * 1e4))));
  return {low, std::max(high, 10 * low)};
}

}  // namespace

void write_grid(JsonWriter& json, const Index& index, std::span<const LayerFlow> flow,
                const Query& query) {
  const std::string kind = query.text("kind");
  const Window window(query);
  Labels labels;
  const Samples samples =
      kind == "gradients" ? flow_samples(flow, &FlowPoint::gradient_norm, window, labels)
      : kind == "updates" ? flow_samples(flow, &FlowPoint::update_ratio, window, labels)
                          : index_samples(index, kind, window, labels);
  StepBins bins(samples, most_columns);
  const std::size_t columns = bins.firsts.size();
  const std::size_t merged = (labels.texts.size() + most_rows - 1) / most_rows;
  const std::size_t rows = columns > 0 ? (labels.texts.size() + merged - 1) / merged : 0;
  std::vector<double> peaks(rows * columns, Summary::none);
  std::vector<std::uint8_t> marks(peaks.size());
  samples([&](std::size_t label, std::int64_t step, double peak, unsigned mark) {
    const std::size_t cell = label / merged * columns + bins.bin_of(step);
    if (!(peak <= peaks[cell])) peaks[cell] = peak;
    marks[cell] |= mark;
  });
  json.object([&] {
    json.field("firsts", bins.firsts);
    json.field("lasts", bins.lasts);
    const auto [low, high] = colour_range(peaks);
    json.field("low", low);
    json.field("high", high);
    json.key("rows").array(std::views::iota(std::size_t{0}, rows), [&](std::size_t row) {
      const auto cells = std::span(peaks).subspan(row * columns, columns);
      if (std::ranges::all_of(cells, [](double peak) { return std::isnan(peak); })) return;
      json.object([&] {
        json.field("label", labels.texts[row * merged]);
        json.field("others", std::min(merged, labels.texts.size() - row * merged) - 1);
        json.field("peaks", cells | std::views::transform(to_four_digits));
        json.field("marks", std::span(marks).subspan(row * columns, columns));
      });
    });
  });
}

void write_curve(JsonWriter& json, const Index& index, std::span<const LayerFlow> flow,
                 const Query& query) {
  const Window window(query);
  const Samples samples = query.text("name").empty() ? total_gradient_norms(flow, window)
                                                     : named_samples(index, query, window);
  StepBins bins(samples, most_points);
  std::vector<double> lows(bins.firsts.size(), Summary::none);
  std::vector<double> highs = lows;
  std::vector<std::uint8_t> marks(lows.size());
  samples([&](std::size_t /*row*/, std::int64_t step, double value, unsigned mark) {
    const std::size_t bin = bins.bin_of(step);
    lows[bin] = std::fmin(lows[bin], value);
    highs[bin] = std::fmax(highs[bin], value);
    marks[bin] |= mark;
  });
  json.object([&] {
    json.field("steps", bins.firsts);
    json.field("lows", lows | std::views::transform(to_four_digits));
    json.field("highs", highs | std::views::transform(to_four_digits));
    json.field("marks", marks);
  });
}

}  // namespace tensorblame::view
