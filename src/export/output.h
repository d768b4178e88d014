// Output that appears whole or not at all.
#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string_view>

#include "source/source.h"

namespace tensorblame {

/// A hidden folder beside the target, in which the output is built. Unless it is committed, nothing
/// of it is left.
class Staging {
 public:
  Staging(const std::filesystem::path& target, bool replace);
  ~Staging();
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;

  /// Where to create the file or folder.
  std::filesystem::path path() const { return folder_ / "new"; }
  void commit();

 private:
  std::filesystem::path target_;
  std::filesystem::path folder_;
  bool replace_;
};

/// A new file. Every failure throws.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);

  void write(std::string_view bytes);
  /// Replaces bytes that have been written.
  void patch(std::uint64_t offset, std::string_view bytes);
  /// Says how many bytes will follow. Writing into space that is set aside is faster.
  void reserve(std::int64_t bytes);
  std::uint64_t size() const { return size_; }
  void close();

 private:
  std::filesystem::path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::uint64_t size_ = 0;
};

/// Hands over a tensor's elements in row-major order and native byte order, as its own dtype or as
/// float32.
void for_each_chunk(const Values& values, bool as_float32,
                    const std::function<void(std::string_view)>& visit);

}  // namespace tensorblame
