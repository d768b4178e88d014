#include "kernels/cuda/ring.h"

namespace tensorblame::cuda {

void Ring::add(const Plan& plan) {
  waiting_.push_back(plan);
  repeats_.push_back(plan.repeats);
  ++added_;
  // Neither a launch nor a copy may run over the end of the ring.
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
  channel_->send(sent_ % slots_, added_ - sent_);
  ends_of_copies_.push_back(sent_ = added_);
}

bool Ring::has(std::size_t count, bool wait) {
  const std::uint64_t needed = taken_ + count;
  if (wait && needed > sent_ && !backend_.is_capturing(stream_)) send();
  while (arrived_ < needed && needed <= sent_ && channel_->has_arrived(wait)) {
    arrived_ = ends_of_copies_.front();
    ends_of_copies_.pop_front();
  }
  return arrived_ >= needed;
}

Summary Ring::take() {
  const Summary summary = summary_of(channel_->on_host(taken_++ % slots_), repeats_.front());
  repeats_.pop_front();
  return summary;
}

}  // namespace tensorblame::cuda
