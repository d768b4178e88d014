#include "watch/statistics.h"

#include "kernels/change.h"
#include "kernels/convert.h"
#include "tensor/words.h"

namespace tensorblame {
namespace {

using Needs = Statistic::Needs;

double percent(std::int64_t part, const Summary& summary) {
  return summary.count > 0 ? 100 * static_cast<double>(part) / static_cast<double>(summary.count)
                           : 0;
}

template <auto Get>
Measured count(const Observation& x, const Previous& /*previous*/, const Arguments& /*arguments*/) {
  return {static_cast<double>(std::invoke(Get, x.summary))};
}

template <auto Get>
Measured sign_count(const Observation& x, const Previous& previous, const Arguments& arguments) {
  return x.summary.zero < 0 ? Measured{.error = no_values} : count<Get>(x, previous, arguments);
}

unsigned lacks_finite_values(const Summary& s) {
  if (s.finite() > 0) return std::isnan(s.min) ? no_values : 0;
  return (s.nan > 0 ? all_nan : 0) | (s.nan < s.count ? all_inf : 0);
}

template <auto Get>
Measured moment(const Observation& x, const Previous& /*previous*/,
                const Arguments& /*arguments*/) {
  if (x.summary.count == 0) return {};
  const double value = std::invoke(Get, x.summary);
  return {value, x.summary.finite() > 0 && std::isnan(value) ? unsigned{no_values}
                                                             : lacks_finite_values(x.summary)};
}

Measured percent_within(const Observation& x, const Previous& /*previous*/,
                        const Arguments& range) {
  const Summary& s = x.summary;
  const auto [low, high] = range;
  if (s.finite() == 0 || s.max < low || s.min > high) return {0};
  if (s.min >= low && s.max <= high) return {percent(s.finite(), s)};
  if (s.min >= low && high == 0 && s.zero >= 0) return {percent(s.zero + s.negative, s)};
  if (x.values == nullptr) return {.error = no_values};
  std::int64_t inside = 0;
  for_each_value(*x.values,
                 [&](double value) { inside += value >= range[0] && value <= range[1] ? 1 : 0; });
  return {percent(inside, s)};
}

unsigned cannot_compare(const Observation& x, const Previous& previous) {
  if (previous.summary == nullptr) return no_previous_step;
  if (*previous.shape != x.shape) return shape_changed;
  if (x.values != nullptr && previous.values != nullptr) return 0;
  return previous.was_too_large ? too_large_to_keep : no_values;
}

/// The most that any statistic moved. Some element moved at least as far.
double largest_shift(const Summary& now, const Summary& was) {
  return std::max({std::abs(now.min - was.min), std::abs(now.max - was.max),
                   std::abs(now.mean - was.mean), std::abs(now.std - was.std),
                   std::abs(now.abs_mean - was.abs_mean)});
}

/// The mean absolute change of the elements, from a trace's update ratio and its two summaries.
Measured mean_change(const Observation& x, const Previous& previous) {
  // How far from the truth a sample may be, as a factor, where the update is spread evenly.
  constexpr double sampling_margin = 2;
  // If the gradient reaches fewer of the elements than this, the sample may hold none of them.
  constexpr double least_even_reach = 0.2;
  // A trace stores statistics as float32, so a smaller relative change in them means nothing.
  constexpr double resolution = 1e-6;

  const Summary& now = x.summary;
  const Summary& was = *previous.summary;
  const double scale = was.abs_mean + default_update_epsilon;
  if (!std::isnan(x.update_ratio)) return {x.update_ratio * scale};
  const double sampled = previous.update.ratio * scale;
  const bool is_next_step = previous.step + 1 >= x.step;
  if (std::isnan(sampled)) return {.error = is_next_step ? no_values : no_previous_step};
  if (sampled == 0 && largest_shift(now, was) == 0) return {0};

  // The summaries cover every element, so they show what the sample missed. If steps were dropped
  // between them, they show more than this one update.
  const double shift =
      std::max(std::abs(now.mean - was.mean), std::abs(now.abs_mean - was.abs_mean));
  const double proven = is_next_step ? shift - resolution * was.abs_max() : 0;
  double low = sampled / sampling_margin;
  double high = sampled * sampling_margin;
  if (previous.update.reach < least_even_reach || sampled == 0 || proven > high) {
    // The sample does not stand for the whole. A change that is unrelated to the weights adds its
    // own variance to theirs, which with its reach limits how large it can have been.
    const double variance = was.std * was.std;
    const double added = std::abs(now.std * now.std - variance) + resolution * variance;
    high = std::max(high, sampling_margin * (shift + std::sqrt(previous.update.reach * added)));
    low /= sampling_margin * sampling_margin;
  }
  low = std::max(low, proven);
  return {.value = std::max(sampled, low), .low = low, .high = high};
}

Measured update_ratio(const Observation& x, const Previous& previous, const Arguments& arguments) {
  const double epsilon = arguments[0];
  const unsigned error = cannot_compare(x, previous);
  if (error == no_values) {
    const Measured change = mean_change(x, previous);
    const double scale = previous.summary->abs_mean + epsilon;
    return {change.value / scale, change.error, change.low / scale, change.high / scale};
  }
  if (error != 0) return {.error = error};
  if (x.summary.count == 0) return {};
  return {measure_change(*previous.values, *x.values).update_ratio(epsilon),
          lacks_finite_values(x.summary) | lacks_finite_values(*previous.summary)};
}

Measured unchanged(const Observation& x, const Previous& previous, const Arguments& tolerance) {
  const auto [rtol, atol] = tolerance;
  const unsigned error = cannot_compare(x, previous);
  if (error == 0) {
    return {measure_change(*previous.values, *x.values, rtol, atol).outside_tolerance == 0 ? 1.0
                                                                                           : 0.0};
  }
  if (error != no_values) return {.error = error};
  // Summaries can show that something moved too far, or that nothing moved at all.
  const Summary& now = x.summary;
  const Summary& was = *previous.summary;
  const double moved = largest_shift(now, was);
  if (moved > atol + rtol * was.abs_max() || now.non_finite() != was.non_finite()) return {0};
  const Measured change = mean_change(x, previous);
  const double least_change = std::isnan(change.low) ? change.value : change.low;
  if (least_change > atol + rtol * was.abs_mean) return {0};
  if (moved == 0 && !(change.value > 0)) return {1};
  return {.error = error};
}

constexpr auto infinite = [](const Summary& s) { return s.pos_inf + s.neg_inf; };
constexpr auto spread = [](const Summary& s) { return s.max - s.min; };

constexpr auto statistics = std::to_array<Statistic>({
    {"nan", "nan_count has_nan", count<&Summary::nan>, true},
    {"inf", "inf_count has_inf", count<infinite>, true},
    {"pos_inf", "", count<&Summary::pos_inf>, true},
    {"neg_inf", "", count<&Summary::neg_inf>, true},
    {"zero", "zeros", sign_count<&Summary::zero>},
    {"negative", "", sign_count<&Summary::negative>},
    {"positive", "", sign_count<&Summary::positive>},
    {"count", "size", count<&Summary::count>},
    {"min", "", moment<&Summary::min>},
    {"max", "", moment<&Summary::max>},
    {"mean", "", moment<&Summary::mean>},
    {"abs_mean", "", moment<&Summary::abs_mean>},
    {"abs_min", "", moment<&Summary::abs_min>},
    {"abs_max", "", moment<&Summary::abs_max>},
    {"std", "", moment<&Summary::std>},
    {"norm", "l2_norm", moment<&Summary::norm>},
    {"max_min", "", moment<spread>},
    {"outlier_score", "", moment<outlier_score>},
    {"zero_percent", "zero_percentage percent_zero",
     [](auto& x, auto&, auto&) {
       return Measured{percent(x.summary.zero, x.summary),
                       x.summary.zero < 0 ? unsigned{no_values} : 0U};
     }},
    {"step", "", [](auto& x, auto&, auto&) { return Measured{static_cast<double>(x.step)}; }},
    {"ndim", "",
     [](auto& x, auto&, auto&) { return Measured{static_cast<double>(x.shape.size())}; }},
    {"percent_within",
     "range_percentage",
     percent_within,
     false,
     Needs::values,
     {{{"low"}, {"high"}}}},
    {"update_ratio",
     "abs_mean_update_ratio",
     update_ratio,
     false,
     Needs::previous_values,
     {{{"epsilon", default_update_epsilon}}}},
    {"unchanged", "", unchanged, true, Needs::previous_values, {{{"rtol", 1e-5}, {"atol", 1e-8}}}},
});

}  // namespace

std::span<const Statistic> all_statistics() { return statistics; }

const Statistic* find_statistic(std::string_view name) {
  for (const Statistic& statistic : statistics) {
    if (statistic.name == name || is_one_of(name, statistic.aliases)) return &statistic;
  }
  return nullptr;
}

double outlier_score(const Summary& s) {
  const auto n = static_cast<double>(s.finite());
  if (n < 3 || !(s.std > 0)) return 0;
  // One huge element inflates the deviation that it is measured in, so it is taken out first.
  const double distance = std::max(s.max - s.mean, s.mean - s.min) / s.std * n / (n - 1);
  const double variance_of_rest = (n - distance * distance * (n - 1) / n) / (n - 1);
  constexpr double resolution = 1e-6;
  return distance / std::sqrt(std::max(variance_of_rest, resolution));
}

}  // namespace tensorblame
