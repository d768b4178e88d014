#pragma once

#include <deque>
#include <filesystem>
#include <memory>

#include "source/encoder.h"
#include "source/file.h"
#include "source/segment.h"
#include "source/value_store.h"

namespace tensorblame {

/// Nanoseconds since 1970.
std::int64_t wall_time();

/// Writes one process's part of a trace. It is not thread-safe, and throws when the disk fails.
///
/// Ops go to a log that keeps its first and latest segments within a budget. Everything else goes
/// to a journal that loses nothing, so a verdict survives however long the run.
class StreamWriter {
 public:
  /// Creates a new folder in the trace. Fills in `start`'s pid, time and directory.
  StreamWriter(const std::filesystem::path& trace, Start start, std::uint64_t budget);

  void write(const StoredOp& op) { write_op(op); }
  void write(const StoredTensor& tensor) { write_op(tensor); }
  void write(const KeptTensor& tensor) { write_beside_ops(tensor); }
  void write(const StoredCall& call) { write_beside_ops(call); }
  Blob store(Bytes bytes) { return values_.store(bytes); }

  template <class Record>
  void write(const Record& record) {
    write_new_symbols();
    append(journal_, record);
  }

  void set_flags(const Progress& flags);

  /// Without this, as in a forked child, the files are left for whoever else is writing them.
  void finish(const End& end);

 private:
  struct Log {
    std::string_view name;
    std::unique_ptr<SegmentWriter> segment;
    std::uint64_t segments = 0;
  };
  struct OpSegment {
    std::uint64_t number;
    std::uint64_t bytes;
    std::uint64_t ops = 0;
  };

  template <class Record>
  void append(Log& log, const Record& record) {
    const auto payload = encoder_.encode(record);
    if (payload.size() > largest_payload) reject_oversized();
    if (log.segment != nullptr && log.segment->append(record_type<Record>, payload)) return;
    start_segment(log);
    log.segment->append(record_type<Record>, payload);
  }

  template <class Record>
  void write_beside_ops(const Record& record) {
    write_new_symbols();
    append(ops_, record);
  }

  template <class Record>
  void write_op(const Record& record) {
    write_beside_ops(record);
    ++op_segments_.back().ops;
    if (op_bytes_ > budget_) keep_within_budget();
  }

  [[noreturn]] void reject_oversized() const;
  void start_segment(Log& log);
  void write_new_symbols();
  void keep_within_budget();

  std::filesystem::path folder_;
  File lock_;  ///< Held while this process lives, which tells a running stream from a dead one.
  std::uint64_t budget_;
  ValueWriter values_{folder_};
  Encoder encoder_;
  Log journal_{"journal"};
  Log ops_{"ops"};
  std::deque<OpSegment> op_segments_;
  std::uint64_t op_bytes_ = 0;
  std::uint32_t names_written_ = 0;
  std::uint32_t sites_written_ = 0;
  Progress progress_;
};

}  // namespace tensorblame
