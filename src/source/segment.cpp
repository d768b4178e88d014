#include "source/segment.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstring>

#include "source/file.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

struct FileHeader {
  std::array<char, 8> magic{'T', 'B', 'L', 'A', 'M', 'E', '\r', '\n'};
  std::uint32_t version = trace_version;
  std::uint32_t reserved = 0;
};

struct RecordHeader {
  std::uint32_t checksum;
  std::uint16_t size;
  RecordType type;
  std::uint8_t reserved;
};
static_assert(sizeof(FileHeader) == 16 && sizeof(RecordHeader) == 8);

constexpr std::size_t padded_size(std::size_t payload) {
  return sizeof(RecordHeader) + (payload + 7) / 8 * 8;
}

/// The seed ties a record to its type and offset, so that a stale or moved one does not pass.
std::uint32_t checksum(RecordType type, std::span<const std::byte> payload, std::size_t offset) {
  const std::uint64_t seed = offset << 8 | static_cast<std::uint8_t>(type);
  return static_cast<std::uint32_t>(XXH3_64bits_withSeed(payload.data(), payload.size(), seed));
}

enum class BlockEnd : std::uint8_t { full, open, damaged };

BlockEnd read_block(std::span<const std::byte> file, std::size_t offset,
                    const RecordVisitor& visit) {
  const std::size_t boundary = (offset / block_size + 1) * block_size;
  const std::size_t end = std::min(boundary, file.size());
  while (offset + sizeof(RecordHeader) <= end) {
    RecordHeader header{};
    std::memcpy(&header, &file[offset], sizeof header);
    if (std::bit_cast<std::uint64_t>(header) == 0) return BlockEnd::open;
    if (offset + padded_size(header.size) > end) return BlockEnd::damaged;
    const auto payload = file.subspan(offset + sizeof header, header.size);
    if (header.checksum != checksum(header.type, payload, offset)) return BlockEnd::damaged;
    if (header.type == RecordType::padding) return BlockEnd::full;
    try {
      visit(header.type, payload);
    } catch (const Error&) {
      return BlockEnd::damaged;
    }
    offset += padded_size(header.size);
  }
  return offset == boundary ? BlockEnd::full : offset == end ? BlockEnd::open : BlockEnd::damaged;
}

}  // namespace

SegmentWriter::SegmentWriter(std::filesystem::path path, std::size_t capacity)
    : path_(std::move(path)), capacity_(capacity) {
  check_file_size_limit(path_, capacity);
  const File file(path_, O_RDWR | O_CREAT | O_EXCL);
  int error = EINTR;
  while (error == EINTR)
    error = posix_fallocate(file.descriptor(), 0, static_cast<off_t>(capacity));
  void* memory = MAP_FAILED;
  if (error == 0) {
    memory = mmap(nullptr, capacity, PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor(), 0);
    error = errno;
  }
  if (memory == MAP_FAILED) {
    std::error_code ignored;
    std::filesystem::remove(path_, ignored);
    throw_system_error("write", path_, error);
  }
  memory_ = static_cast<std::byte*>(memory);
#ifdef MADV_POPULATE_WRITE
  madvise(memory_, capacity, MADV_POPULATE_WRITE);  // One call, in place of a fault per page.
#endif
  const FileHeader header;
  std::memcpy(memory_, &header, sizeof header);
  used_ = sizeof header;
}

SegmentWriter::~SegmentWriter() { munmap(memory_, capacity_); }

bool SegmentWriter::append(RecordType type, std::span<const std::byte> payload) {
  if (used_ == capacity_) return false;
  const std::size_t left_in_block = block_size - used_ % block_size;
  if (padded_size(payload.size()) > left_in_block) {
    commit(RecordType::padding, {});
    used_ += left_in_block;
    if (used_ == capacity_) return false;
  }
  std::memcpy(memory_ + used_ + sizeof(RecordHeader), payload.data(), payload.size());
  commit(type, payload);
  used_ += padded_size(payload.size());
  // The next lock would otherwise wait for these lines to come from memory.
  __builtin_prefetch(memory_ + used_ + 128, 1);
  __builtin_prefetch(memory_ + used_ + 192, 1);
  return true;
}

/// The header goes in last and in one store: until then the record does not exist.
void SegmentWriter::commit(RecordType type, std::span<const std::byte> payload) {
  const RecordHeader header{checksum(type, payload, used_),
                            static_cast<std::uint16_t>(payload.size()), type, 0};
  __atomic_store_n(reinterpret_cast<std::uint64_t*>(memory_ + used_),
                   std::bit_cast<std::uint64_t>(header), __ATOMIC_RELEASE);
}

void SegmentWriter::trim() {
  std::error_code ignored;  // A file that keeps its trailing zeros reads the same.
  std::filesystem::resize_file(path_, used_, ignored);
}

std::int64_t read_segment(const std::filesystem::path& path, bool growing,
                          const RecordVisitor& visit) {
  const std::string contents = read_file(path, largest_segment);
  const auto file = std::as_bytes(std::span(contents));
  FileHeader header;
  if (file.size() >= sizeof header) std::memcpy(&header, file.data(), sizeof header);
  if (header.magic == FileHeader{}.magic && header.version > trace_version) {
    throw Error(fmt::format("{} has trace format {}, and this release reads up to {}: upgrade it",
                            path.string(), header.version, trace_version));
  }
  std::int64_t damaged = 0;
  std::int64_t blank = 0;  // Blocks that stop short are damaged only if records follow them.
  for (std::size_t block = 0; block < file.size(); block += block_size) {
    bool has_records = false;
    const BlockEnd end =
        read_block(file, std::max(block, sizeof header), [&](auto type, auto data) {
          has_records = true;
          visit(type, data);
        });
    if (growing && end != BlockEnd::full) break;
    if (has_records) damaged += std::exchange(blank, 0);
    if (end == BlockEnd::damaged) ++damaged;
    if (end == BlockEnd::open) ++blank;
  }
  return damaged;
}

std::filesystem::path segment_path(const std::filesystem::path& stream, std::string_view log,
                                   std::uint64_t number) {
  return stream / fmt::format("{}-{:06}", log, number);
}

std::vector<std::uint64_t> list_segments(const std::filesystem::path& stream,
                                         std::string_view log) {
  std::vector<std::uint64_t> numbers;
  for (const auto& entry : std::filesystem::directory_iterator(stream)) {
    const std::string file = entry.path().filename();
    std::uint64_t number = 0;
    std::from_chars(file.data() + std::min(file.size(), log.size() + 1), file.data() + file.size(),
                    number);
    if (entry.path() == segment_path(stream, log, number)) numbers.push_back(number);
  }
  std::ranges::sort(numbers);
  return numbers;
}

}  // namespace tensorblame
