// A close look at one tensor.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "source/source.h"

namespace tensorblame {

/// Counts of the finite values in equal bins from the summary's min to its max.
class Histogram {
 public:
  Histogram(const Summary& summary, std::size_t bins)
      : low_(summary.min), high_(summary.max), counts_(bins) {}

  void add(double value) {
    if (!std::isfinite(value)) return;
    const double place = high_ > low_ ? (value / 2 - low_ / 2) / (high_ / 2 - low_ / 2) : 0;
    const auto bins = static_cast<double>(counts_.size());
    ++counts_[place > 0 ? static_cast<std::size_t>(std::min(place * bins, bins - 1)) : 0];
  }

  double edge(std::size_t bin) const {
    return std::lerp(low_, high_, static_cast<double>(bin) / static_cast<double>(counts_.size()));
  }
  const std::vector<std::int64_t>& counts() const { return counts_; }

 private:
  double low_;
  double high_;
  std::vector<std::int64_t> counts_;
};

/// NumPy's basic indexing, as in "0, 2:5, ..., ::-1". Brackets around it are optional.
Tensor apply_slice(Tensor tensor, std::string_view text);

struct Inspection {
  Item item;  ///< With the shape and summary of the slice.
  std::optional<Tensor> values;
  std::optional<Histogram> histogram;
  std::vector<std::vector<std::int64_t>>
      bad_by_axis;             ///< The entries of each axis that hold NaN or Inf.
  std::size_t candidates = 0;  ///< How many items had the name.
};

/// Of several items with that name, it takes the first that holds NaN or Inf, or else the last.
Inspection inspect(const Source& source, const std::string& name, std::string_view slice);

}  // namespace tensorblame
