// The file in which a stream keeps the values of tensors, each distinct run of bytes once.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>

#include "source/file.h"
#include "source/records.h"
#include "source/source.h"

namespace tensorblame {

class ValueWriter {
 public:
  explicit ValueWriter(const std::filesystem::path& stream) : path_(stream / "values") {}

  /// Throws if the disk fails, or would be left with too little room for the program's own files.
  Blob store(std::span<const std::byte> bytes);

 private:
  std::filesystem::path path_;
  std::uint64_t end_ = 0;
  std::map<std::pair<std::uint64_t, std::uint64_t>, Blob> by_hash_;
};

class ValueReader : public std::enable_shared_from_this<ValueReader> {
 public:
  explicit ValueReader(const std::filesystem::path& stream) : path_(stream / "values") {}

  /// `tensor` has a blob. Loading throws if that is damaged, or too small for the tensor.
  std::shared_ptr<const Values> values(const KeptTensor& tensor, const Dims& shape,
                                       const Dims& strides);

 private:
  std::pair<std::shared_ptr<const Mapping>, Bytes> read(const Blob& blob);

  std::filesystem::path path_;
  std::mutex mutex_;
  std::shared_ptr<const Mapping> mapping_;
  std::set<std::pair<std::uint64_t, std::uint64_t>> verified_;
};

}  // namespace tensorblame
