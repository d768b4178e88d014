#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "source/segment.h"

namespace tensorblame {

/// How much of a stream to keep.
struct Retention {
  std::uint64_t budget = std::uint64_t{256} << 20;  ///< In bytes.
  std::uint64_t last = 0;                           ///< If not 0, just this many of the newest ops.
  std::int64_t every = 1;                           ///< The gap between recorded steps.
};

/// The ops of one stream, within a budget. It keeps the first segments, the latest, and those that
/// are pinned. From each segment that it drops, the loss, weights and gradients of every 2^k-th
/// step move to the history, where k rises whenever that outgrows its share.
///
/// A file is deleted or replaced only once its successor is whole, so it may be killed at any
/// point.
class OpLog {
 public:
  enum class Keep : std::uint8_t { while_recent, history, for_hit, for_fault, as_start };

  OpLog(std::filesystem::path stream, Retention retention);

  /// For a record that belongs to the op that follows it.
  void append(RecordType type, Bytes payload) {
    while (open_ == nullptr || !open_->append(type, payload)) start_segment();
  }

  void append_op(RecordType type, Bytes payload, std::uint64_t index, std::int64_t step) {
    append(type, payload);
    Segment& segment = segments_.back();
    ++segment.ops;
    segment.last_index = index;
    segment.last_step = step;
  }

  /// Keeps the steps that lead up to an op, and the latest ones, while there is room for `reason`.
  void pin(Keep reason, std::uint64_t index, std::int64_t step);

  /// Counts the stream's other files against the budget.
  void charge(std::uint64_t bytes) { other_bytes_ += bytes; }

  std::uint64_t dropped() const { return dropped_; }
  void close();

 private:
  struct Segment {
    std::uint64_t number = 0;
    std::uint64_t bytes = 0;
    Keep keep = Keep::while_recent;
    std::uint64_t ops = 0;
    std::uint64_t last_index = 0;
    std::int64_t last_step = 0;
  };
  using Segments = std::vector<Segment>;

  std::filesystem::path path_of(const Segment& segment) const;
  std::uint64_t bytes_kept(Keep reason) const;
  bool has_room(Keep reason, std::uint64_t bytes) const;
  void start_segment();
  Segments::iterator choose_victim();
  void drop(Segments::iterator victim);
  void write_tally();
  void for_each_of_history(const Segment& segment, const std::function<void(Bytes)>& visit) const;
  void close_history();
  void thin_history();

  std::filesystem::path stream_;
  Retention retention_;
  std::uint64_t segment_size_;
  Segments segments_;  ///< In order. The last is the open one.
  std::unique_ptr<SegmentWriter> open_;
  std::unique_ptr<SegmentWriter> history_;
  std::uint64_t history_number_ = 0;
  std::int64_t stride_ = 1;
  std::uint64_t other_bytes_ = 0;
  std::uint64_t dropped_ = 0;
};

}  // namespace tensorblame
