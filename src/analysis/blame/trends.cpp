#include "analysis/blame/trends.h"

#include <algorithm>
#include <bit>
#include <set>

namespace tensorblame {
namespace {

constexpr std::size_t most_series = 1 << 14;
constexpr std::uint64_t rows_per_doubling = 8;
constexpr std::size_t most_of_a_role = 2;

using Points = std::span<const Trend::Point>;

/// The median over time. Each point stands for the steps up to the next.
double usual_peak(Points points) {
  std::vector<std::pair<double, std::int64_t>> spans;
  for (std::size_t i = 0; i + 1 < points.size(); ++i)
    spans.emplace_back(points[i].peak, points[i + 1].step - points[i].step);
  std::ranges::sort(spans);
  std::int64_t left = (points.back().step - points.front().step + 1) / 2;
  for (const auto& [peak, steps] : spans) {
    left -= steps;
    if (left <= 0) return peak;
  }
  return points.back().peak;
}

/// From the last point that was at its usual level. If it has grown for most of the run, that level
/// is itself part of the rise, so the search goes on before it.
Points final_rise(Points points) {
  std::size_t onset = points.size() - 1;
  while (onset > 0) {
    const double usual = usual_peak(points.first(onset + 1));
    if (points[onset].peak < 1.5 * usual) break;
    while (points[onset].peak > 1.2 * usual) --onset;
  }
  return points.subspan(onset);
}

double growth_of(Points points) { return points.back().peak / points.front().peak; }

/// Small tensors that start near zero grow tenfold in any healthy run.
bool is_notable(Points rise) {
  return growth_of(rise) >= 1000 || (growth_of(rise) >= 10 && rise.back().peak >= 10);
}

}  // namespace

void Trends::add(const StoredOp& op) {
  if (op.place.phase != Phase::forward || op.outputs.empty() || !is_float(op.outputs[0].dtype))
    return;
  const Place& place = op.place;
  add({.key = {op.name, place.site, place.detail, place.module, place.node}, .is_op = true},
      op.outputs[0].summary);
}

void Trends::add(const StoredTensor& tensor) {
  add({.key = {tensor.name, nullptr, nullptr, nullptr, nullptr}, .role = tensor.role},
      tensor.value.summary);
}

void Trends::add(const Series& series, const Summary& summary) {
  std::uint32_t at = series_.empty() ? 0 : series_[latest_].follower;
  if (series_.empty() || series_[at].key != series.key) [[unlikely]] {
    if (series_.size() == most_series && !index_.contains(series.key)) return;
    const auto [entry, is_new] = index_.try_emplace(series.key, series_.size());
    if (is_new) {
      series_.push_back(series);
      peaks_.push_back(0);
    }
    at = series_[latest_].follower = entry->second;
  }
  latest_ = at;
  const double peak = std::min<double>(summary.abs_max(), std::numeric_limits<float>::max());
  if (peak > peaks_[at]) peaks_[at] = static_cast<float>(peak);
}

void Trends::end_step(std::int64_t step) {
  const std::uint64_t number = rows_.empty() ? 0 : rows_.back().number + 1;
  std::erase_if(rows_, [&](const Row& row) {
    return row.number % std::bit_floor((number - row.number) / rows_per_doubling | 1) != 0;
  });
  rows_.push_back({number, step, peaks_});
  std::ranges::fill(peaks_, 0);
}

std::vector<Trend> Trends::run_up(const Hop& birth, std::int64_t step) const {
  std::vector<Trend> growing;
  std::vector<Trend::Point> points;
  for (std::size_t i = 0; i < series_.size(); ++i) {
    points.clear();
    const auto add_point = [&](std::int64_t at, std::span<const float> peaks) {
      if (at <= birth.step && i < peaks.size() && peaks[i] > 0) points.push_back({at, peaks[i]});
    };
    for (const Row& row : rows_) add_point(row.step, row.peaks);
    add_point(step, peaks_);
    if (points.empty()) continue;
    const Points rise = final_rise(points);
    if (!is_notable(rise)) continue;
    const auto& [name, site, detail, module, node] = series_[i].key;
    const bool is_op = series_[i].is_op;
    growing.push_back({is_op ? nullptr : name,
                       is_op ? name : nullptr,
                       {site, detail, module, node},
                       series_[i].role,
                       {rise.begin(), rise.end()}});
  }
  const auto by_onset = [](const Trend& trend) {
    return std::pair(trend.points.front().step, -growth_of(trend.points));
  };
  // What grew on the faulty line comes first. The ops of one line or module mostly grow together.
  std::ranges::stable_sort(growing, {}, [&](const Trend& trend) {
    return std::pair(trend.op == nullptr || trend.place.site != birth.place.site, by_onset(trend));
  });
  std::map<Role, std::size_t> shown;
  std::set<const void*> places;
  std::erase_if(growing, [&](const Trend& trend) {
    const Place& place = trend.place;
    const void* where =
        place.module != nullptr ? static_cast<const void*>(place.module) : place.site;
    return (where != nullptr && !places.insert(where).second) ||
           ++shown[trend.role] > most_of_a_role;
  });
  std::ranges::stable_sort(growing, {}, by_onset);
  return growing;
}

}  // namespace tensorblame
