// What a decoded record must satisfy, so that its readers can index and add without checks.
#pragma once

#include <algorithm>

#include "source/records.h"

namespace tensorblame {

/// Far above any real step or number of events, and low enough that sums of them cannot overflow.
inline bool are_moderate(std::initializer_list<std::int64_t> values) {
  return std::ranges::all_of(values, [](std::int64_t x) { return x >> 48 == 0 || x >> 48 == -1; });
}

/// In nanoseconds, within 146 years of 0.
inline bool is_time(std::int64_t x) { return x >> 62 == 0 || x >> 62 == -1; }

inline bool is_sound(const auto& /*record*/) { return true; }

inline bool has_sound_counts(const Summary& x) {
  std::int64_t left = x.count;
  for (const std::int64_t part : {x.nan, x.pos_inf, x.neg_inf, x.zero, x.negative}) {
    if (part < 0 || part > left) return false;
    left -= part;
  }
  return -1 <= x.first_bad && x.first_bad < x.count;
}

inline bool fits_its_shape(const StoredOutput& x) {
  return has_sound_counts(x.summary) && x.summary.count <= element_count(x.shape);
}

inline bool is_sound(const StoredOp& x) {
  return are_moderate({x.step}) && is_time(x.start) && is_time(x.duration) &&
         std::ranges::all_of(x.outputs, fits_its_shape);
}

inline bool is_sound(const StoredTensor& x) {
  return are_moderate({x.step}) && fits_its_shape(x.value);
}

inline bool is_sound(const KeptTensor& x) {
  const std::size_t rank = x.value.shape.size();
  return fits_its_shape(x.value) && x.strides.size() == rank &&
         (!x.blob || x.blob_strides.size() == rank);
}

inline bool is_sound(const Hop& x) {
  return are_moderate({x.step, x.ops_omitted_before}) && element_count(x.shape) >= 0 &&
         std::ranges::all_of(x.readings, has_sound_counts, &Reading::values);
}

inline bool is_sound(const Finding& x) {
  return !x.path.empty() && are_moderate({x.times, x.last_step}) &&
         (!x.mask || is_sound(*x.mask)) &&
         std::ranges::all_of(x.path, [](const Hop& hop) { return is_sound(hop); });
}

inline bool is_sound(const Start& x) { return is_time(x.time); }
inline bool is_sound(const Gap& x) { return are_moderate({x.times}); }

}  // namespace tensorblame
