// A segment is a file of checksummed records, in blocks that can be read without one another.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "source/file.h"
#include "source/records.h"

namespace tensorblame {

inline constexpr std::size_t block_size = 64 << 10;
inline constexpr std::size_t largest_segment = 4 << 20;
inline constexpr std::size_t largest_payload = block_size - 1024;

/// Appends to a mapped file, so that a record outlives its writer as soon as `append` returns.
/// The file's space is reserved first: a full disk is an error here, not a SIGBUS later.
class SegmentWriter {
 public:
  /// `capacity` is a whole number of blocks.
  SegmentWriter(std::filesystem::path path, std::size_t capacity);
  ~SegmentWriter();
  SegmentWriter(const SegmentWriter&) = delete;
  SegmentWriter& operator=(const SegmentWriter&) = delete;

  /// Returns false if the segment is full.
  bool append(RecordType type, std::span<const std::byte> payload);

  /// Waits until the records are on the disk, where other hosts see them too.
  void sync();

  std::size_t used() const { return used_; }

  /// Gives back the space that was not used. Nothing may be appended afterwards.
  void trim();

 private:
  void commit(RecordType type, std::span<const std::byte> payload);

  std::filesystem::path path_;
  std::byte* memory_ = nullptr;
  std::size_t capacity_;
  std::size_t used_ = 0;
};

using RecordVisitor = std::function<void(RecordType, std::span<const std::byte>)>;

/// Reads a segment a block at a time. A visitor that throws `Error` marks its block as damaged.
class SegmentReader {
 public:
  explicit SegmentReader(std::filesystem::path path);

  /// Visits each sound record and returns the number of damaged blocks. In a segment that is
  /// `growing`, a flaw is only its end.
  std::int64_t read_all(bool growing, const RecordVisitor& visit);

  enum class BlockEnd : std::uint8_t { full, open, damaged };
  BlockEnd read_block(std::size_t block, const RecordVisitor& visit);

  /// Up to the last one that is not blank.
  std::size_t used_blocks();

 private:
  Bytes read(std::size_t offset, std::size_t size);

  std::filesystem::path path_;
  File file_;
  std::size_t blocks_ = 0;
  std::unique_ptr<std::array<std::byte, block_size>> buffer_;
};

std::filesystem::path segment_path(const std::filesystem::path& stream, std::string_view log,
                                   std::uint64_t number);

struct SegmentName {
  std::uint64_t number = 0;
  std::string log;

  friend auto operator<=>(const SegmentName&, const SegmentName&) = default;
};

/// The segments of all of a stream's logs, in order.
std::vector<SegmentName> list_segments(const std::filesystem::path& stream);

}  // namespace tensorblame
