#include "kernels/cuda/ring.h"

namespace tensorblame::cuda {
namespace {

/// A slot's count of NaN, until its kernel has run.
constexpr std::int64_t not_tallied = -1;

}  // namespace

void Ring::add(const Plan& plan) {
  waiting_.push_back(plan);
  repeats_.push_back(plan.repeats);
  channel_->slot(added_++ % slots_).nan = not_tallied;
  // A launch may not run over the end of the ring.
  if (added_ % slots_ == 0 || added_ - sent_ >= slots_ / 32) return send();
  if (waiting_.size() == most_per_launch) launch();
}

void Ring::launch() {
  if (waiting_.empty()) return;
  channel_->launch(waiting_, (added_ - waiting_.size()) % slots_);
  waiting_.clear();
}

void Ring::send() {
  launch();
  if (sent_ == added_) return;
  channel_->mark();
  ends_of_markers_.push_back(sent_ = added_);
}

bool Ring::has(std::size_t count, bool wait) {
  const std::uint64_t needed = taken_ + count;
  if (wait && needed > sent_ && !backend_.is_capturing(stream_)) send();
  while (arrived_ < needed && needed <= sent_ && channel_->has_arrived(wait)) {
    arrived_ = ends_of_markers_.front();
    ends_of_markers_.pop_front();
  }
  return arrived_ >= needed;
}

bool Ring::had_before_failure(std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    if (channel_->slot((taken_ + i) % slots_).nan == not_tallied) return false;
  }
  return true;
}

Summary Ring::take() {
  const Summary summary = summary_of(channel_->slot(taken_++ % slots_), repeats_.front());
  repeats_.pop_front();
  return summary;
}

}  // namespace tensorblame::cuda
