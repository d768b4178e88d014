#pragma once

#include <filesystem>
#include <memory>

#include "source/encoder.h"
#include "source/file.h"
#include "source/op_log.h"
#include "source/value_store.h"

namespace tensorblame {

/// Nanoseconds since 1970.
std::int64_t wall_time();

std::string host_name();

/// Writes one process's part of a trace. It is not thread-safe, and throws when the disk fails.
///
/// Ops go to a log that keeps within a budget. Everything else goes to a journal that loses
/// nothing, so a verdict survives however long the run.
class StreamWriter {
 public:
  /// Creates a new folder in the trace. Fills in `start`'s pid, time, directory and host.
  StreamWriter(const std::filesystem::path& trace, Start start, Retention retention = {});

  void write(const StoredOp& op) { write_op(op); }
  void write(const StoredTensor& tensor) { write_op(tensor); }
  void write(const KeptTensor& tensor) { ops_.append(RecordType::kept, encode(tensor)); }
  void write(const StoredCall& call) { ops_.append(RecordType::call, encode(call)); }
  Blob store(Bytes bytes) { return values_.store(bytes); }

  template <class Record>
  void write(const Record& record) {
    append_to_journal(record_type<Record>, encode(record));
  }

  const std::filesystem::path& folder() const { return folder_; }
  OpLog& ops() { return ops_; }

  /// Both wait until the records are on the disk.
  void sync_journal() { journal_->sync(); }
  void sync();

  /// Without this, as in a forked child, the files are left for whoever else is writing them.
  void finish(const End& end);

 private:
  template <class Record>
  Bytes encode(const Record& record) {
    write_new_symbols();
    const Bytes payload = encoder_.encode(record);
    if (payload.size() > largest_payload) reject_oversized();
    return payload;
  }

  template <class Record>
  void write_op(const Record& record) {
    ops_.append_op(record_type<Record>, encode(record), record.index, record.step);
  }

  [[noreturn]] void reject_oversized() const;
  void append_to_journal(RecordType type, Bytes payload);
  void write_new_symbols();

  std::filesystem::path folder_;
  /// Held while this process lives, which tells a running stream from a dead one.
  std::optional<FileLock> lock_;
  ValueWriter values_{folder_};
  Encoder encoder_;
  OpLog ops_;
  std::unique_ptr<SegmentWriter> journal_;
  std::uint64_t journal_segments_ = 0;
  std::uint32_t names_written_ = 0;
  std::uint32_t sites_written_ = 0;
};

}  // namespace tensorblame
