// A segment is a file of checksummed records, in blocks that can be read without one another.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "source/records.h"

namespace tensorblame {

inline constexpr std::size_t block_size = 64 << 10;
inline constexpr std::size_t largest_segment = 4 << 20;
inline constexpr std::size_t largest_payload = block_size - 32;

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

/// Visits each sound record and returns the number of damaged blocks. A visitor that throws
/// `Error` marks its block as damaged. In a segment that is `growing`, a flaw is only its end.
std::int64_t read_segment(const std::filesystem::path& path, bool growing,
                          const RecordVisitor& visit);

std::filesystem::path segment_path(const std::filesystem::path& stream, std::string_view log,
                                   std::uint64_t number);

/// The numbers of the segments of a log that exist, in order.
std::vector<std::uint64_t> list_segments(const std::filesystem::path& stream, std::string_view log);

}  // namespace tensorblame
