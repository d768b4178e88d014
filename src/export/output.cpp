#include "export/output.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include "formats/input.h"
#include "kernels/convert.h"
#include "source/file.h"

namespace tensorblame {
namespace fs = std::filesystem;

Staging::Staging(const fs::path& target, bool replace)
    : target_(target.has_filename() ? target : target.parent_path()), replace_(replace) {
  if (!replace && exists(symlink_status(target_))) {
    throw Error(fmt::format("{} already exists: name another path, or give --force to replace it",
                            target_.string()));
  }
  std::string name = target_.parent_path() / ".tensorblame-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw_system_error("create", target_);
  folder_ = name;
}

Staging::~Staging() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

void Staging::commit() {
  const bool swaps = replace_ && exists(symlink_status(target_));
  if (renameat2(AT_FDCWD, path().c_str(), AT_FDCWD, target_.c_str(),
                swaps ? RENAME_EXCHANGE : RENAME_NOREPLACE) == 0)
    return;
  // Network file systems have neither flag.
  if (errno != EINVAL || (!swaps && exists(symlink_status(target_))))
    throw_system_error("create", target_);
  if (swaps) fs::rename(target_, folder_ / "old");
  fs::rename(path(), target_);
}

OutputFile::OutputFile(fs::path path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "wbxe"), std::fclose) {
  if (file_ == nullptr) throw_system_error("create", path_);
}

void OutputFile::write(std::string_view bytes) {
  // The kernel copies far more slowly from a mapped file whose pages it has to fault in as it goes.
  for (std::size_t at = 0; at < bytes.size(); at += 4096)
    static_cast<void>(*static_cast<const volatile char*>(&bytes[at]));
  if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size())
    throw_system_error("write", path_);
  size_ += bytes.size();
}

void OutputFile::patch(std::uint64_t offset, std::string_view bytes) {
  if (std::fflush(file_.get()) != 0 || pwrite(fileno(file_.get()), bytes.data(), bytes.size(),
                                              static_cast<off_t>(offset)) != std::ssize(bytes))
    throw_system_error("write", path_);
}

void OutputFile::reserve(std::int64_t bytes) {
  fallocate(fileno(file_.get()), FALLOC_FL_KEEP_SIZE, static_cast<off_t>(size_), bytes);
}

void OutputFile::close() {
  if (std::fclose(file_.release()) != 0) throw_system_error("write", path_);
}

void for_each_chunk(const Values& values, bool as_float32,
                    const std::function<void(std::string_view)>& visit) {
  values.for_each_piece([&](const View& piece) {
    const std::int64_t size = piece.size();
    const std::int64_t item = itemsize(piece.dtype);
    if (size == 0) return;
    if (as_float32 && piece.dtype != DType::float32) {
      DoubleReader reader(piece);
      for (auto doubles = reader.next(); !doubles.empty(); doubles = reader.next()) {
        const std::vector<float> floats(doubles.begin(), doubles.end());
        visit(as_text(std::as_bytes(std::span(floats))));
      }
      return;
    }
    if (piece.is_dense() && !piece.byte_swapped)
      return visit(as_text({piece.bytes(), static_cast<std::size_t>(size * item)}));
    const Layout layout(piece, Layout::Order::row_major);
    constexpr std::int64_t batch = 1 << 16;
    std::vector<std::byte> packed;
    for (std::int64_t done = 0; done < size; done += batch) {
      packed.resize(std::min(batch, size - done) * item);
      layout.gather(done, std::ssize(packed) / item, packed.data());
      visit(as_text(packed));
    }
  });
}

}  // namespace tensorblame
