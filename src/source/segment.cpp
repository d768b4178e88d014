#include "source/segment.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>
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

void SegmentWriter::sync() { msync(memory_, used_, MS_SYNC); }

void SegmentWriter::trim() {
  std::error_code ignored;  // A file that keeps its trailing zeros reads the same.
  std::filesystem::resize_file(path_, used_, ignored);
}

SegmentReader::SegmentReader(std::filesystem::path path)
    : path_(std::move(path)),
      file_(path_, O_RDONLY),
      blocks_((file_.size_up_to(largest_segment, path_) + block_size - 1) / block_size),
      buffer_(std::make_unique_for_overwrite<std::array<std::byte, block_size>>()) {
  FileHeader header;
  if (const Bytes start = read(0, sizeof header); start.size() == sizeof header)
    std::memcpy(&header, start.data(), sizeof header);
  if (header.magic == FileHeader{}.magic && header.version > trace_version) {
    throw Error(fmt::format("{} has trace format {}, and this release reads up to {}: upgrade it",
                            path_.string(), header.version, trace_version));
  }
}

Bytes SegmentReader::read(std::size_t offset, std::size_t size) {
  const ssize_t got = pread(file_.descriptor(), buffer_->data(), size, static_cast<off_t>(offset));
  if (got < 0) throw_system_error("read", path_);
  return Bytes(*buffer_).first(got);
}

std::size_t SegmentReader::used_blocks() {
  const auto is_blank = [&](std::size_t block) {
    const Bytes header =
        read(std::max(block * block_size, sizeof(FileHeader)), sizeof(RecordHeader));
    return std::ranges::all_of(header, [](std::byte byte) { return byte == std::byte{}; });
  };
  std::size_t used = blocks_;
  while (used > 0 && is_blank(used - 1)) --used;
  return used;
}

SegmentReader::BlockEnd SegmentReader::read_block(std::size_t block, const RecordVisitor& visit) {
  const Bytes bytes = read(block * block_size, block_size);
  std::size_t at = block == 0 ? sizeof(FileHeader) : 0;
  while (at + sizeof(RecordHeader) <= bytes.size()) {
    RecordHeader header{};
    std::memcpy(&header, &bytes[at], sizeof header);
    if (std::bit_cast<std::uint64_t>(header) == 0) return BlockEnd::open;
    if (at + padded_size(header.size) > bytes.size()) return BlockEnd::damaged;
    const Bytes payload = bytes.subspan(at + sizeof header, header.size);
    if (header.checksum != checksum(header.type, payload, block * block_size + at))
      return BlockEnd::damaged;
    if (header.type == RecordType::padding) return BlockEnd::full;
    try {
      visit(header.type, payload);
    } catch (const Error&) {
      return BlockEnd::damaged;
    }
    at += padded_size(header.size);
  }
  if (at == block_size) return BlockEnd::full;
  return at == bytes.size() ? BlockEnd::open : BlockEnd::damaged;
}

std::int64_t SegmentReader::read_all(bool growing, const RecordVisitor& visit) {
  std::int64_t damaged = 0;
  std::int64_t blank = 0;  // Blocks that stop short are damaged only if records follow them.
  for (std::size_t block = 0; block < blocks_; ++block) {
    bool has_records = false;
    const BlockEnd end = read_block(block, [&](RecordType type, Bytes payload) {
      has_records = true;
      visit(type, payload);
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

std::vector<SegmentName> list_segments(const std::filesystem::path& stream) {
  std::vector<SegmentName> names;
  for (const auto& entry : std::filesystem::directory_iterator(stream)) {
    const std::string file = entry.path().filename();
    const std::size_t dash = file.find('-');
    if (dash == std::string::npos || is_link(entry)) continue;
    SegmentName name{.log = file.substr(0, dash)};
    std::from_chars(file.data() + dash + 1, file.data() + file.size(), name.number);
    if (entry.path() == segment_path(stream, name.log, name.number)) names.push_back(name);
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace tensorblame
