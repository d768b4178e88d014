#include "watch/presets.h"

#include <array>

namespace tensorblame {
namespace {

constexpr auto too_large = std::to_array<Clause>({
    {"abs_mean_gt", "abs_mean > $abs_mean_gt"},
    {"max_gt", "max > $max_gt"},
    {"min_gt", "min > $min_gt"},
    {"mean_gt", "mean > $mean_gt"},
});
constexpr auto too_small = std::to_array<Clause>({
    {"abs_mean_lt", "abs_mean < $abs_mean_lt"},
    {"max_lt", "max < $max_lt"},
    {"min_lt", "min < $min_lt"},
    {"mean_lt", "mean < $mean_lt"},
});
constexpr auto range = std::to_array<Clause>({
    {"range_start_inclusive"},
    {"range_end_inclusive"},
    {"range_percentage_lt",
     "percent_within($range_start_inclusive, $range_end_inclusive) < $range_percentage_lt"},
    {"range_percentage_gt",
     "percent_within($range_start_inclusive, $range_end_inclusive) > $range_percentage_gt"},
    {"max_min_lt", "max_min < $max_min_lt"},
    {"max_min_gt", "max_min > $max_min_gt"},
});
constexpr auto initialization = std::to_array<Clause>({
    {"zero_percentage_ge", "zero_percent >= $zero_percentage_ge", "100"},
    {"max_gt", "max > $max_gt"},
    {"min_lt", "min < $min_lt"},
});
constexpr auto change_too_large = std::to_array<Clause>({
    {"abs_mean_update_ratio_gt", "update_ratio($epsilon) > $abs_mean_update_ratio_gt", "0.1"},
    {"epsilon", "", "1e-9"},
});
constexpr auto change_too_small = std::to_array<Clause>({
    {"abs_mean_update_ratio_lt", "update_ratio($epsilon) < $abs_mean_update_ratio_lt", "1e-4"},
    {"epsilon", "", "1e-9"},
});
constexpr std::array dead{Clause{"percent_gt", "percent_within(-1, 0) > $percent_gt", "99.9"}};
// The bounds are tanh(8.8), and sigmoid at -16.2 and 16.2.
constexpr std::array saturated_tanh{Clause{
    "percent_lt", "percent_within(-0.9999999545590809, 0.9999999545590809) < $percent_lt", "0.1"}};
constexpr std::array saturated_sigmoid{Clause{
    "percent_lt", "percent_within(9.2135999856e-8, 0.9999999078640002) < $percent_lt", "0.1"}};

constexpr auto presets = std::to_array<Preset>({
    {"too_large", "tensor_too_large", too_large},
    {"too_small", "tensor_too_small", too_small},
    {"range", "tensor_range activation_range", range},
    {"all_zero", "tensor_all_zero", std::span(initialization).first(1)},
    {"overflow", "tensor_overflow", {}, "and", "nan or inf"},
    // A tensor cannot be all zeros and too large at once, so here any one part is enough.
    {"initialization", "initialisation weight_initialization", initialization, "or", "step == 0"},
    {"change_too_large", "weight_change_too_large", change_too_large},
    {"change_too_small", "weight_change_too_small", change_too_small},
    {"dead", "dead_relu", dead},
    {"saturated_tanh", "saturated", saturated_tanh},
    {"saturated_sigmoid", "", saturated_sigmoid},
});

}  // namespace

std::span<const Preset> all_presets() { return presets; }

}  // namespace tensorblame
