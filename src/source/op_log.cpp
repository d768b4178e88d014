#include "source/op_log.h"

#include <algorithm>
#include <numeric>

#include "source/decoder.h"
#include "source/encoder.h"

namespace tensorblame {
namespace {

constexpr std::int64_t steps_before_a_pin = 2;
constexpr std::uint64_t usual_op_size = 128;

std::uint64_t whole_blocks(std::uint64_t bytes) {
  return std::clamp<std::uint64_t>(bytes / block_size * block_size, block_size, largest_segment);
}

}  // namespace

OpLog::OpLog(std::filesystem::path stream, Retention retention)
    : stream_(std::move(stream)),
      retention_(retention),
      segment_size_(whole_blocks(retention.budget / 64)) {
  if (retention.last > 0 && retention.last < retention.budget)
    segment_size_ = std::min(segment_size_, whole_blocks(retention.last * usual_op_size / 8));
}

std::filesystem::path OpLog::path_of(const Segment& segment) const {
  return segment_path(stream_, segment.keep == Keep::history ? "history" : "ops", segment.number);
}

std::uint64_t OpLog::bytes_kept(Keep reason) const {
  std::uint64_t bytes = 0;
  for (const Segment& segment : segments_) bytes += segment.keep == reason ? segment.bytes : 0;
  return bytes;
}

bool OpLog::has_room(Keep reason, std::uint64_t bytes) const {
  const std::uint64_t share = retention_.budget / (reason == Keep::for_fault ? 4 : 8);
  return retention_.last == 0 && bytes_kept(reason) + bytes <= share;
}

void OpLog::start_segment() {
  // Segments start small, since most worker processes live briefly and never trim theirs.
  Segment next{.number = segments_.empty() ? 0 : segments_.back().number + 1};
  next.bytes = std::min(block_size << std::min<std::uint64_t>(next.number, 8), segment_size_);
  const bool follows_start = segments_.empty() || segments_.back().keep == Keep::as_start;
  if (follows_start && has_room(Keep::as_start, next.bytes)) next.keep = Keep::as_start;
  open_.reset();
  open_ = std::make_unique<SegmentWriter>(path_of(next), next.bytes);
  segments_.push_back(next);
  if (dropped_ > 0) write_tally();
  for (auto victim = choose_victim(); victim != segments_.end(); victim = choose_victim())
    drop(victim);
  while (retention_.last == 0 && !has_room(Keep::history, 0)) thin_history();
}

OpLog::Segments::iterator OpLog::choose_victim() {
  const auto total = [&](std::uint64_t Segment::* field) {
    return std::transform_reduce(segments_.begin(), segments_.end(), std::uint64_t{0}, std::plus(),
                                 std::mem_fn(field));
  };
  if (segments_.size() <= 2) return segments_.end();
  if (retention_.last > 0 && total(&Segment::ops) - segments_.front().ops >= retention_.last)
    return segments_.begin();
  // The next segment, and the history's, are made before anything is dropped for them.
  if (total(&Segment::bytes) + other_bytes_ + 2 * segment_size_ <= retention_.budget)
    return segments_.end();
  const auto before_latest = segments_.end() - 2;
  for (const Keep reason : {Keep::while_recent, Keep::for_hit, Keep::as_start}) {
    const auto found = std::ranges::find(segments_.begin(), before_latest, reason, &Segment::keep);
    if (found != before_latest) return found;
  }
  return segments_.end();
}

void OpLog::for_each_of_history(const Segment& segment,
                                const std::function<void(Bytes)>& visit) const {
  const StoredSymbols no_symbols;
  SegmentReader(path_of(segment)).read_all(false, [&](RecordType type, Bytes payload) {
    if (type != RecordType::tensor) return;
    const auto tensor = Decoder(payload, no_symbols).decode<StoredTensor>();
    const std::int64_t round = tensor.step / retention_.every;
    if (tensor.role != Role::activation && round > 0 && round % stride_ == 0) visit(payload);
  });
}

void OpLog::drop(Segments::iterator victim) {
  const Segment dropped = *victim;
  if (victim == segments_.begin() || std::prev(victim)->number != history_number_) close_history();
  std::vector<std::vector<std::byte>> saved;
  if (retention_.last == 0) {
    for_each_of_history(dropped,
                        [&](Bytes payload) { saved.emplace_back(payload.begin(), payload.end()); });
  }
  victim = segments_.erase(victim);
  for (const auto& payload : saved) {
    // A new segment holds all that is left of the dropped one, so its number is used only once.
    if (history_ == nullptr || !history_->append(RecordType::tensor, payload)) {
      close_history();
      const Segment history{history_number_ = dropped.number, segment_size_, Keep::history};
      history_ = std::make_unique<SegmentWriter>(path_of(history), history.bytes);
      history_->append(RecordType::tensor, payload);
      victim = std::next(segments_.insert(victim, history));
    }
    ++std::prev(victim)->ops;
  }
  dropped_ += dropped.ops - saved.size();
  write_tally();
  std::filesystem::remove(path_of(dropped));
}

void OpLog::write_tally() { open_->append(RecordType::tally, Encoder().encode(Tally{dropped_})); }

void OpLog::close_history() {
  if (history_ == nullptr) return;
  history_->trim();
  std::ranges::find(segments_, history_number_, &Segment::number)->bytes = history_->used();
  history_.reset();
}

void OpLog::thin_history() {
  close_history();
  stride_ *= 2;
  const std::filesystem::path draft = stream_ / "draft";
  for (Segment& segment : segments_) {
    if (segment.keep != Keep::history) continue;
    SegmentWriter thinned(draft, whole_blocks(segment.bytes + block_size - 1));
    std::uint64_t kept = 0;
    for_each_of_history(segment, [&](Bytes payload) {
      kept += thinned.append(RecordType::tensor, payload) ? 1 : 0;
    });
    thinned.trim();
    dropped_ += std::exchange(segment.ops, kept) - kept;
    segment.bytes = thinned.used();
    std::filesystem::rename(draft, path_of(segment));
    if (kept == 0) std::filesystem::remove(path_of(segment));
  }
  std::erase_if(segments_, [](const Segment& x) { return x.keep == Keep::history && x.ops == 0; });
  write_tally();
}

void OpLog::pin(Keep reason, std::uint64_t index, std::int64_t step) {
  const auto keep = [&](Segment& segment) {
    if (segment.keep != Keep::history && segment.keep < reason && has_room(reason, segment.bytes))
      segment.keep = reason;
  };
  const auto holder = std::ranges::find_if(
      segments_, [&](const Segment& segment) { return segment.last_index >= index; });
  // One event may not take the room of all the others.
  std::uint64_t taken = 0;
  for (auto at = std::make_reverse_iterator(holder + (holder != segments_.end() ? 1 : 0));
       at != segments_.rend() && at->last_step >= step - steps_before_a_pin; ++at) {
    keep(*at);
    taken += at->bytes;
    if (taken > retention_.budget / 16) break;
  }
  if (!segments_.empty()) keep(segments_.back());
}

void OpLog::close() {
  close_history();
  if (open_ != nullptr) open_->trim();
  open_.reset();
}

}  // namespace tensorblame
