#include "source/file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

#include "tensorblame/error.h"

namespace tensorblame {

void throw_system_error(std::string_view action, const std::filesystem::path& path, int code) {
  throw Error(fmt::format("cannot {} {}: {}", action, path.string(),
                          std::generic_category().message(code)));
}

// O_NONBLOCK keeps a FIFO that stands in for a file from hanging the open.
File::File(const std::filesystem::path& path, int flags)
    : descriptor_(open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666)) {
  if (descriptor_ < 0) throw_system_error((flags & O_CREAT) != 0 ? "create" : "open", path);
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

std::size_t File::size_up_to(std::size_t limit, const std::filesystem::path& path) const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) throw_system_error("read", path);
  if (!S_ISREG(status.st_mode))
    throw Error(path.string() + ": expected a file, and this is a folder, pipe or device");
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size > limit)
    throw Error(fmt::format("{} has {} bytes, over the limit of {}", path.string(), size, limit));
  return size;
}

Mapping::Mapping(std::filesystem::path path) : path_(std::move(path)) {
  const File file(path_, O_RDONLY);
  const std::size_t size = file.size_up_to(SIZE_MAX, path_);
  if (size == 0) return;
  const void* memory = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (memory == MAP_FAILED) throw_system_error("map", path_);
  bytes_ = {static_cast<const std::byte*>(memory), size};
}

Mapping::~Mapping() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void Mapping::release(Bytes part) const {
  const auto page = static_cast<std::size_t>(getpagesize());
  const std::size_t begin = static_cast<std::size_t>(part.data() - bytes_.data()) / page * page;
  madvise(const_cast<std::byte*>(bytes_.data()) + begin,
          part.data() + part.size() - bytes_.data() - begin, MADV_DONTNEED);
}

FileLock::FileLock(const std::filesystem::path& path) {
  const File file(path, O_RDWR | O_CREAT | O_EXCL);
  flock(file.descriptor(), LOCK_EX);
  mapping_ = mmap(nullptr, 1, PROT_NONE, MAP_SHARED, file.descriptor(), 0);
  if (mapping_ == MAP_FAILED) throw_system_error("map", path);
}

FileLock::~FileLock() { munmap(mapping_, 1); }

void check_file_size_limit(const std::filesystem::path& path, std::uint64_t size) {
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < size)
    throw_system_error("write", path, EFBIG);
}

std::string read_file(const std::filesystem::path& path, std::size_t limit) {
  const File file(path, O_RDONLY);
  const std::size_t size = file.size_up_to(limit, path);
  std::string contents(size, '\0');
  std::size_t done = 0;
  while (done < size) {
    const ssize_t got = read(file.descriptor(), contents.data() + done, size - done);
    if (got < 0) throw_system_error("read", path);
    if (got == 0) break;
    done += got;
  }
  contents.resize(done);
  return contents;
}

std::string read_text_file(const std::filesystem::path& path, std::size_t limit) {
  std::string text = read_file(path, limit);
  if (text.contains('\0')) {
    throw Error(fmt::format("{} is UTF-16 or binary: save it as UTF-8 text", path.string()));
  }
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r') text[i] = text[i + 1] == '\n' ? ' ' : '\n';
  }
  return text;
}

void write_new_file(const std::filesystem::path& path, std::string_view contents) {
  const File file(path, O_WRONLY | O_CREAT | O_EXCL);
  check_file_size_limit(path, contents.size());
  while (!contents.empty()) {
    const ssize_t written = write(file.descriptor(), contents.data(), contents.size());
    if (written < 0) throw_system_error("write", path);
    contents.remove_prefix(written);
  }
}

}  // namespace tensorblame
