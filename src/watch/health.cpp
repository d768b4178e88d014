#include "tensorblame/health.h"

#include <fmt/format.h>

#include "kernels/search.h"
#include "kernels/summarize.h"
#include "tensor/tensorflow_dtype.h"

namespace tensorblame {
namespace {

/// As much of a summary as tells which kinds there are: each that is present counts once.
Summary summary_of_kinds(const View& view) {
  const Kinds kinds = kinds_in(view, {});
  const auto has = [&](Kind kind) { return (kinds & kind) != 0 ? 1 : 0; };
  return {.nan = has(kind_nan), .pos_inf = has(kind_pos_inf), .neg_inf = has(kind_neg_inf)};
}

Summary summary_for(HealthMode mode, const View& view) {
  switch (mode) {
    case HealthMode::shape: return {.count = view.size()};
    case HealthMode::curt_health:
    case HealthMode::reduce_inf_nan_three_slots: return summary_of_kinds(view);
    default: return summarize_unlocated(view, {});
  }
}

}  // namespace

HealthMode health_mode_named(std::string_view name) {
  using enum HealthMode;
  if (name == "CURT_HEALTH") return curt_health;
  if (name == "CONCISE_HEALTH") return concise_health;
  if (name == "FULL_HEALTH") return full_health;
  if (name == "SHAPE") return shape;
  if (name == "REDUCE_INF_NAN_THREE_SLOTS") return reduce_inf_nan_three_slots;
  throw Error(
      fmt::format("\"{}\" is not a health mode: use CURT_HEALTH, CONCISE_HEALTH, FULL_HEALTH, "
                  "SHAPE or REDUCE_INF_NAN_THREE_SLOTS",
                  name));
}

std::vector<double> health(const View& view, HealthMode mode, std::int64_t tensor_id, DType slots) {
  return health(summary_for(mode, view), view.dtype, view.shape, mode, tensor_id, slots);
}

std::vector<double> health(const Summary& summary, DType dtype, const Dims& shape, HealthMode mode,
                           std::int64_t tensor_id, DType slots) {
  if (is_complex(dtype)) throw Error(fmt::format("health modes do not take {}", name(dtype)));
  if (slots != DType::float64 && slots != DType::float32) {
    throw Error(fmt::format("health slots are float64 or float32, not {}", name(slots)));
  }
  if (mode == HealthMode::reduce_inf_nan_three_slots) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    return {summary.neg_inf > 0 ? -infinity : 0, summary.pos_inf > 0 ? infinity : 0,
            summary.nan > 0 ? Summary::none : 0};
  }
  const int id_bits = slots == DType::float64 ? 53 : 24;
  if (tensor_id > std::int64_t{1} << id_bits || tensor_id < -(std::int64_t{1} << id_bits)) {
    throw Error(fmt::format("tensor_id {} is over 2^{}, so {} cannot hold it exactly", tensor_id,
                            id_bits, name(slots)));
  }
  const auto numbers = [](auto... values) { return std::vector{static_cast<double>(values)...}; };
  const Summary& s = summary;
  switch (mode) {
    case HealthMode::curt_health: return numbers(tensor_id, s.non_finite() > 0);
    case HealthMode::concise_health:
      return numbers(tensor_id, s.count, s.neg_inf, s.pos_inf, s.nan);
    case HealthMode::full_health:
      return numbers(tensor_id, -1, to_tensorflow(dtype), shape.size(), s.count, s.neg_inf,
                     s.pos_inf, s.nan, s.negative, s.zero, s.positive());
    case HealthMode::shape: break;
    default: throw Error(fmt::format("{} is not a health mode", static_cast<int>(mode)));
  }
  auto result = numbers(tensor_id, to_tensorflow(dtype), shape.size(), s.count);
  result.insert(result.end(), shape.end() - std::min<std::size_t>(shape.size(), 6), shape.end());
  result.resize(10);
  return result;
}

std::string numerics_problem(const Summary& summary, std::string_view message) {
  std::array<std::string_view, 3> kinds;
  std::size_t count = 0;
  for (const Kind kind : {kind_neg_inf, kind_pos_inf, kind_nan}) {
    if (count_of(summary, kind) > 0) kinds.at(count++) = name(kind);
  }
  if (count == 0) return {};
  const std::string words = count == 1   ? std::string(kinds[0])
                            : count == 2 ? fmt::format("{} and {}", kinds[0], kinds[1])
                                         : "-Inf, +Inf, and NaN";
  return fmt::format("{} : Tensor had {} values", message, words);
}

std::string numerics_problem(const View& view, std::string_view message) {
  return numerics_problem(summary_of_kinds(view), message);
}

View check_numerics(const View& view, std::string_view message) {
  if (const std::string problem = numerics_problem(view, message); !problem.empty())
    throw NumericsError(problem);
  return view;
}

}  // namespace tensorblame
