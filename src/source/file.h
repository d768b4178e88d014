#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace tensorblame {

/// Throws an `Error` that reads "cannot ACTION PATH: " and then the system's reason.
[[noreturn]] void throw_system_error(std::string_view action, const std::filesystem::path& path,
                                     int code = errno);

/// An open file, closed on destruction and on exec.
class File {
 public:
  File() = default;
  File(const std::filesystem::path& path, int flags);
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~File();

  int descriptor() const { return descriptor_; }
  /// Throws unless it is a regular file of at most `limit` bytes. `path` is for the message.
  std::size_t size_up_to(std::size_t limit, const std::filesystem::path& path) const;

 private:
  int descriptor_ = -1;
};

using Bytes = std::span<const std::byte>;

/// A regular file, mapped for reading.
class Mapping {
 public:
  explicit Mapping(std::filesystem::path path);
  ~Mapping();
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  const std::filesystem::path& path() const { return path_; }
  Bytes bytes() const { return bytes_; }
  /// Lets the system take back pages that have been read, so that a huge file stays out of memory.
  void release(Bytes part) const;

 private:
  std::filesystem::path path_;
  Bytes bytes_;
};

/// An exclusive `flock` on a new file, for as long as this lives. It keeps no descriptor, since the
/// program may close every one and reuse the number.
class FileLock {
 public:
  explicit FileLock(const std::filesystem::path& path);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

 private:
  void* mapping_;  ///< It keeps the file open, and so locked.
};

/// False also for an entry that has just been removed.
inline bool is_link(const std::filesystem::directory_entry& entry) {
  std::error_code gone;
  return entry.is_symlink(gone);
}

/// Throws if a file may not grow this large. To find out by trying would raise SIGXFSZ.
void check_file_size_limit(const std::filesystem::path& path, std::uint64_t size);

/// The whole of a regular file. Throws if it is larger than `limit` bytes.
std::string read_file(const std::filesystem::path& path, std::size_t limit);

/// The same for UTF-8 text, without a byte order mark and with every line ended by \n alone.
std::string read_text_file(const std::filesystem::path& path, std::size_t limit);

/// Creates a file that must not exist yet. If that fails, what was written stays.
void write_new_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace tensorblame
