// TensorFlow's debug summaries, slot for slot.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tensorblame/error.h"
#include "tensorblame/summary.h"

namespace tensorblame {

/// Numbered as TensorFlow's TensorDebugMode.
enum class HealthMode : std::uint8_t {
  curt_health = 2,     ///< id, 1 if any element is NaN or Inf
  concise_health = 3,  ///< id, size, counts of -Inf, +Inf, NaN
  full_health = 4,     ///< id, -1, dtype, rank, size, -Inf, +Inf, NaN, negative, zero, positive
  shape = 5,           ///< id, dtype, rank, size, the last six extents
  reduce_inf_nan_three_slots = 8,  ///< -Inf or 0, +Inf or 0, NaN or 0
};

/// From TensorFlow's name for it, such as "FULL_HEALTH".
HealthMode health_mode_named(std::string_view name);

/// `slots` is the type that the result is meant to be stored in. It must hold the id exactly, which
/// limits that to 2^53 for float64 and 2^24 for float32. Complex tensors are refused.
std::vector<double> health(const View& view, HealthMode mode, std::int64_t tensor_id = -1,
                           DType slots = DType::float64);
std::vector<double> health(const Summary& summary, DType dtype, const Dims& shape, HealthMode mode,
                           std::int64_t tensor_id = -1, DType slots = DType::float64);

class NumericsError : public Error {
 public:
  using Error::Error;
};

/// "MESSAGE : Tensor had -Inf and NaN values", or the like. Empty if every element is finite.
std::string numerics_problem(const View& view, std::string_view message);
std::string numerics_problem(const Summary& summary, std::string_view message);

/// Returns the view, or throws that problem.
View check_numerics(const View& view, std::string_view message);

}  // namespace tensorblame
