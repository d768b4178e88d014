#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "tensorblame/rule.h"

namespace tensorblame {

/// A bounded list of hits. When it is full the earliest stay, except that a graver hit takes the
/// place of the latest of the mildest. The very first is never dropped.
class HitList {
 public:
  explicit HitList(std::size_t capacity) : capacity_(std::max<std::size_t>(capacity, 1)) {}

  void add(const Hit& hit) {
    if (hits_.size() == capacity_) {
      ++dropped_;
      if (!drop_one_below(hit.severity)) return;
    }
    if (!hits_.empty()) ++droppable_.at(static_cast<std::size_t>(hit.severity));
    hits_.push_back(hit);
  }

  void append(const HitList& next) {
    for (const Hit& hit : next.hits_) add(hit);
    count_dropped(next.dropped_);
  }
  void count_dropped(std::uint64_t more) { dropped_ += more; }

  void clear() { *this = HitList(capacity_); }
  const std::vector<Hit>& hits() const { return hits_; }
  std::uint64_t dropped() const { return dropped_; }

 private:
  bool drop_one_below(Severity severity) {
    for (std::size_t level = 0; level < static_cast<std::size_t>(severity); ++level) {
      if (droppable_.at(level) == 0) continue;
      --droppable_.at(level);
      const auto latest = std::ranges::find(hits_.rbegin(), hits_.rend(),
                                            static_cast<Severity>(level), &Hit::severity);
      hits_.erase(std::next(latest).base());
      return true;
    }
    return false;
  }

  std::size_t capacity_;
  std::vector<Hit> hits_;
  std::array<std::size_t, 4> droppable_{};
  std::uint64_t dropped_ = 0;
};

}  // namespace tensorblame
