#include "kernels/change.h"

#include <cmath>

#include "kernels/convert.h"

namespace tensorblame {

Change measure_change(const View& before, const View& after, double rtol, double atol) {
  DoubleReader old_reader(before);
  DoubleReader new_reader(after);
  Change change;
  std::int64_t finite = 0;
  for (auto old_values = old_reader.next(); !old_values.empty(); old_values = old_reader.next()) {
    const auto new_values = new_reader.next();
    for (std::size_t i = 0; i < old_values.size(); ++i) {
      const double was = old_values[i];
      const double is = new_values[i];
      const double distance = std::abs(is - was);
      if (std::isfinite(distance)) [[likely]] {
        ++finite;
        change.mean_abs_change += distance;
        change.mean_abs_before += std::abs(was);
        change.outside_tolerance += distance > atol + rtol * std::abs(was) ? 1 : 0;
      } else if (was != is && !(std::isnan(was) && std::isnan(is))) {
        ++change.outside_tolerance;
      }
    }
  }
  change.mean_abs_change /= static_cast<double>(std::max<std::int64_t>(finite, 1));
  change.mean_abs_before /= static_cast<double>(std::max<std::int64_t>(finite, 1));
  return change;
}

}  // namespace tensorblame
