#include "watch/builtin.h"

#include "source/stream_writer.h"
#include "tensor/words.h"
#include "watch/statistics.h"

namespace tensorblame {
namespace {

using MaybeSeverity = std::optional<Severity>;

MaybeSeverity when(bool holds, Severity severity) {
  return holds ? MaybeSeverity(severity) : std::nullopt;
}

Severity gravity(const Observation& x) {
  return x.role == Role::weight ? Severity::critical : Severity::error;
}

bool has_any(std::string_view name, std::string_view words) {
  const std::string lower = to_lower(name);
  return std::ranges::any_of(split(words, ' '),
                             [&](std::string_view word) { return lower.contains(word); });
}

/// The last part of a name that is not an index. The parts before it only say where the tensor
/// lies, as those of "best_model.mask_decoder.weight" do.
std::string_view own_name(std::string_view name) {
  name = name.substr(0, name.find_last_not_of("0123456789.") + 1);
  return name.substr(name.find_last_of("./") + 1);
}

bool is_real_data(const Observation& x) {
  return can_be_non_finite(x.dtype) && x.summary.count > 1 && x.summary.non_finite() == 0;
}

constexpr auto rules = std::to_array<BuiltinRule>({
    {"nan", "nan count", [](const Observation& x) { return when(x.summary.nan > 0, gravity(x)); }},
    {"inf", "pos_inf neg_inf count",
     [](const Observation& x) -> MaybeSeverity {
       if (x.summary.pos_inf + x.summary.neg_inf == 0) return {};
       return is_inf_by_design(x) ? Severity::info : gravity(x);
     }},
    {"vanishing_gradient", "abs_mean abs_max",
     [](const Observation& x) {
       return when(x.role == Role::gradient && x.summary.abs_mean > 0 && x.summary.abs_mean < 1e-9,
                   Severity::warning);
     }},
    {"exploding_gradient", "abs_max norm",
     [](const Observation& x) {
       return when(x.role == Role::gradient && x.summary.abs_max() > 1e3, Severity::warning);
     }},
    {"all_zeros", "count",
     [](const Observation& x) {
       // Biases and statistics start as zeros.
       const bool expected =
           x.role == Role::statistic || (x.role == Role::weight && x.shape.size() < 2);
       return when(x.summary.zero == x.summary.count && is_real_data(x),
                   expected ? Severity::info : Severity::warning);
     }},
    {"constant", "mean count",
     [](const Observation& x) {
       return when(x.summary.min == x.summary.max && x.summary.min != 0 && is_real_data(x),
                   Severity::info);
     }},
    {"outliers", "outlier_score abs_max abs_mean",
     [](const Observation& x) {
       const Summary& s = x.summary;
       return when(s.abs_max() > 8 * s.abs_mean && 2 * s.zero < s.count && is_real_data(x) &&
                       outlier_score(s) > 100,
                   Severity::info);
     }},
    {"near_limit", "abs_max",
     [](const Observation& x) -> MaybeSeverity {
       // An 8-bit float is meant to be scaled to its whole range, and masks hold the lowest value.
       if (!(x.summary.abs_max() > 3e4) || !is_float(x.dtype) || itemsize(x.dtype) == 1) return {};
       const double limit = largest_finite(x.dtype);
       return when(x.summary.max > limit / 2 ||
                       (x.summary.min < -limit / 2 && x.summary.min > -0.99 * limit),
                   Severity::warning);
     }},
});

}  // namespace

std::span<const BuiltinRule> builtin_rules() { return rules; }

bool is_inf_by_design(const Observation& x) {
  const Summary& s = x.summary;
  if (x.role == Role::gradient) return false;
  // A running minimum, or a best score so far, starts there. Where it lies among the weights, as
  // a buffer of a state dict does, only its name can tell it from them.
  const std::string_view own = own_name(x.name);
  if (s.finite() == 0 && (x.role == Role::statistic || has_any(own, "best min_val max_val")))
    return true;
  if (s.pos_inf > 0) return false;
  // Scores hold -Inf wherever they are masked. A lone -Inf is a result, unless an op's constant.
  if (x.role == Role::activation && (s.count > 1 || !x.op.empty())) return true;
  if (has_any(x.name, "mask") && !is_one_of(own, "weight bias")) return true;
  if (s.finite() == 0 || has_any(x.name, "weight")) return false;
  return has_any(x.name, "logits scores log_prob") || (x.shape.size() > 1 && s.min == s.max);
}

std::optional<Hit> GrowthDetector::add(std::int64_t step, std::int64_t bytes) {
  constexpr int suspicious_rises = 10;
  rises_ = last_bytes_ >= 0 && bytes > last_bytes_ ? rises_ + 1 : 0;
  if (rises_ == 0) first_bytes_ = bytes;
  last_bytes_ = bytes;
  if (rises_ != suspicious_rises) return std::nullopt;
  return Hit{.rule = "memory_growth",
             .tensor = "all tensors",
             .step = step,
             .time = wall_time(),
             .actual = {{"bytes", static_cast<double>(bytes)},
                        {"bytes_per_step", static_cast<double>(bytes - first_bytes_) / rises_}}};
}

Hit make_issue(std::string_view rule, Severity severity, const Observation& where,
               std::string message) {
  return {.rule = std::string(rule),
          .severity = severity,
          .tensor = std::string(where.name),
          .op = std::string(where.op),
          .file = std::string(where.file),
          .line = where.line,
          .step = where.step,
          .time = wall_time(),
          .message = std::move(message)};
}

}  // namespace tensorblame
