// What every reader of a foreign format starts from.
#pragma once

#include <fmt/format.h>

#include <cstring>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

#include "source/file.h"
#include "source/source.h"

namespace tensorblame {

inline std::string_view as_text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Limits on what a file may ask for. docs/formats.md states them.
inline constexpr std::size_t largest_header = 256 << 20;
inline constexpr std::size_t highest_rank = 64;
inline constexpr std::size_t most_header_values = 1 << 23;
inline constexpr std::size_t most_tensors = 1 << 20;
inline constexpr int deepest_nesting = 200;

/// A file that is in no format that we read, as opposed to a damaged one.
class ForeignFile : public Error {
 public:
  ForeignFile(const std::filesystem::path& path, const std::string& reason, bool may_be_ours)
      : Error(path.string() + ": " + reason), reason(reason), may_be_ours(may_be_ours) {}

  std::string reason;
  bool may_be_ours;  ///< It could stand for one that we do read, as a Git LFS pointer does.
};

/// A file mapped for reading, and the name that errors about it carry.
class InputFile : public Mapping, public std::enable_shared_from_this<InputFile> {
 public:
  /// Refuses an empty file, and a Git LFS pointer or web page that stands in for the real one.
  static std::shared_ptr<const InputFile> open(const std::filesystem::path& path,
                                               bool may_be_empty = false);

  /// How many times this process has opened a file as a source.
  static std::uint64_t openings();

  /// Whether it has opened that file, under any name, since `openings()` was `since`.
  static bool was_opened(const std::filesystem::path& path, std::uint64_t since = 0);

  template <class... Arguments>
  [[noreturn]] void fail(fmt::format_string<Arguments...> problem, Arguments&&... arguments) const {
    throw Error(path().string() + ": " +
                fmt::format(problem, std::forward<Arguments>(arguments)...));
  }

  /// `size` bytes of `within`, from `offset`. `what` names them if they are not all there.
  Bytes slice(Bytes within, std::uint64_t offset, std::uint64_t size, std::string_view what) const;

  /// A dense view with no data yet. Refuses a shape that is negative, or whose size overflows.
  View outline(std::string_view tensor, DType dtype, const Dims& shape) const;

  /// The item for a view whose first element is `offset` bytes into `within`.
  Item mapped_item(std::string name, View view, Bytes within, std::uint64_t offset = 0) const;

  /// A file that this one names. It must lie in this one's folder.
  std::filesystem::path sibling(std::string_view name) const;

 private:
  using Mapping::Mapping;
};

using Input = std::shared_ptr<const InputFile>;

/// Reads little-endian fields one after another.
class Cursor {
 public:
  Cursor(const InputFile& file, Bytes bytes, std::string_view what)
      : file_(file), bytes_(bytes), what_(what) {}

  Bytes take(std::uint64_t size) {
    const Bytes taken = file_.slice(bytes_, offset_, size, what_);
    offset_ += size;
    return taken;
  }

  template <class T>
  T get() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  std::uint64_t offset() const { return offset_; }
  Bytes rest() const { return bytes_.subspan(offset_); }
  const InputFile& file() const { return file_; }

 private:
  const InputFile& file_;
  Bytes bytes_;
  std::string_view what_;
  std::uint64_t offset_ = 0;
};

/// An entry that is not numbers, or a file that was passed over.
Item skipped_item(std::string name, std::string reason);
/// Numbers that cannot be decoded.
Item unread_tensor(std::string name, std::string reason);
Item item_of(std::string name, const Tensor& tensor);

/// Puts `prefix` before the name of each item from `first` on.
void prefix_names(std::vector<Item>& items, std::size_t first, std::string_view prefix);

/// The entries of a folder, with numbers in names in their natural order.
std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder);

/// In lower case, with its dot.
std::string extension_of(const std::filesystem::path& path);

/// Empty unless the whole text is a number.
std::optional<std::int64_t> parse_integer(std::string_view text);

}  // namespace tensorblame
