#include "source/value_store.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <xxhash.h>

#include "source/quantised_values.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

constexpr std::uint64_t alignment = 64;
constexpr std::uint64_t room_to_leave = 256 << 20;

bool fits(const View& view, std::uint64_t size) {
  if (std::ranges::contains(view.shape, 0)) return true;
  __int128_t end = itemsize(view.dtype);
  for (std::size_t axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] < 0 || end > size) return false;
    end += static_cast<__int128_t>(view.shape[axis] - 1) * view.strides[axis];
  }
  return end <= size;
}

}  // namespace

Blob ValueWriter::store(std::span<const std::byte> bytes) {
  if (bytes.empty()) return {};
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  const std::pair key(hash.low64, hash.high64);
  if (const auto found = by_hash_.find(key); found != by_hash_.end()) return found->second;

  const Blob blob{end_, bytes.size(), hash.low64};
  check_file_size_limit(path_, end_ + bytes.size());
  // Opened each time, since the program may close every descriptor and reuse the number.
  const File file(path_, O_WRONLY | O_CREAT);
  if (struct statvfs disk{}; fstatvfs(file.descriptor(), &disk) == 0 && disk.f_blocks > 0 &&
                             disk.f_bavail * disk.f_frsize < bytes.size() + room_to_leave) {
    throw_system_error("write", path_, ENOSPC);
  }
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t written = pwrite(file.descriptor(), &bytes[done], bytes.size() - done,
                                   static_cast<off_t>(end_ + done));
    if (written < 0 && errno != EINTR) throw_system_error("write", path_);
    done += std::max<ssize_t>(written, 0);
  }
  end_ += (bytes.size() + alignment - 1) / alignment * alignment;
  return by_hash_[key] = blob;
}

std::pair<std::shared_ptr<const Mapping>, Bytes> ValueReader::read(const Blob& blob) {
  if (blob.size == 0) return {};
  const std::scoped_lock lock(mutex_);
  const auto is_mapped = [&] {
    const std::size_t size = mapping_ != nullptr ? mapping_->bytes().size() : 0;
    return blob.position <= size && blob.size <= size - blob.position;
  };
  if (!is_mapped() && is_symlink(path_))
    throw Error(path_.string() + " is a symbolic link, and those in a trace are not followed");
  if (!is_mapped()) mapping_ = std::make_shared<Mapping>(path_);  // A live run's file grows.
  if (!is_mapped()) throw Error(path_.string() + " is truncated; was the trace copied whole?");
  const Bytes bytes = mapping_->bytes().subspan(blob.position, blob.size);
  if (!verified_.contains({blob.position, blob.checksum})) {
    if (XXH3_128bits(bytes.data(), bytes.size()).low64 != blob.checksum)
      throw Error(fmt::format("{} is damaged after byte {}", path_.string(), blob.position));
    verified_.emplace(blob.position, blob.checksum);
  }
  return {mapping_, bytes};
}

std::shared_ptr<const Values> ValueReader::values(const KeptTensor& tensor, const Dims& shape,
                                                  const Dims& strides) {
  return reopened_values([self = shared_from_this(), blob = *tensor.blob,
                          dtype = tensor.value.dtype, type = quantised_type(tensor.quantised),
                          shape, strides] {
    const auto [mapping, bytes] = self->read(blob);
    View view(bytes.data(), dtype, shape);
    view.strides = strides;
    if (type != nullptr && bytes.size() / type->bytes * type->weights == std::size_t(view.size()))
      return quantised_values(mapping, bytes, *type, shape);
    if (type != nullptr || strides.size() != shape.size() || !fits(view, bytes.size()))
      throw Error(self->path_.string() + " holds less than one of its tensors needs");
    if (std::cmp_greater(view.size(), bytes.size())) check_expanded_size(dtype, shape);
    return values_of(Tensor::borrow(view, mapping));
  });
}

}  // namespace tensorblame
