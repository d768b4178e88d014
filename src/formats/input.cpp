#include "formats/input.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <map>
#include <mutex>

#include "kernels/layout.h"
#include "source/file.h"
#include "tensor/words.h"

namespace tensorblame {
namespace {

std::mutex opened_mutex;
std::uint64_t opening_count = 0;
std::map<std::pair<dev_t, ino_t>, std::uint64_t> latest_openings;

class MappedValues : public Values {
 public:
  MappedValues(Input file, View view, bool repeats)
      : file_(std::move(file)), view_(std::move(view)), repeats_(repeats) {}

  Tensor load() const override {
    if (repeats_) check_expanded_size(view_.dtype, view_.shape);
    return Tensor::borrow(view_, file_);
  }

  Summary summarize() const override {
    if (!repeats_) return Values::summarize();
    // A broadcast axis is read once. Axes that only overlap are not.
    check_expanded_size(view_.dtype, in_memory_order(view_).shape);
    return tensorblame::summarize(view_);
  }

  std::vector<double> sample() const override {
    return values_of(Tensor::borrow(view_, file_))->sample();
  }

  void for_each_piece(const std::function<void(const View&)>& visit) const override {
    constexpr std::int64_t piece_bytes = 32 << 20;
    const std::int64_t size = view_.size();
    const std::int64_t item = itemsize(view_.dtype);
    if (!view_.is_dense() || size * item < 1 << 16) return visit(repeats_ ? load().view() : view_);
    for (std::int64_t done = 0; done < size; done += piece_bytes / item) {
      View piece(view_.bytes() + done * item, view_.dtype,
                 {std::min(piece_bytes / item, size - done)});
      piece.byte_swapped = view_.byte_swapped;
      visit(piece);
      file_->release({piece.bytes(), static_cast<std::size_t>(piece.size() * item)});
    }
  }

 private:
  Input file_;
  View view_;
  bool repeats_;  ///< It has more elements than its bytes hold.
};

}  // namespace

std::uint64_t InputFile::openings() {
  const std::scoped_lock lock(opened_mutex);
  return opening_count;
}

bool InputFile::was_opened(const std::filesystem::path& path, std::uint64_t since) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return false;
  const std::scoped_lock lock(opened_mutex);
  const auto found = latest_openings.find({status.st_dev, status.st_ino});
  return found != latest_openings.end() && found->second > since;
}

Input InputFile::open(const std::filesystem::path& path, bool may_be_empty) {
  Input input(new InputFile(path));
  if (struct stat status{}; stat(path.c_str(), &status) == 0) {
    const std::scoped_lock lock(opened_mutex);
    latest_openings[{status.st_dev, status.st_ino}] = ++opening_count;
  }
  if (input->bytes().empty() && !may_be_empty)
    input->fail("the file is empty; was its download or save cut short?");

  const std::string start = to_lower(as_text(input->bytes()).substr(0, 32));
  if (start.starts_with("version https://git-lfs")) {
    throw ForeignFile(
        path, "this is a Git LFS pointer, and not the file itself: run `git lfs pull`", true);
  }
  if (start.starts_with("<!doctype html") || start.starts_with("<html")) {
    throw ForeignFile(
        path, "this is a web page, and not the file itself: check the address that it came from",
        true);
  }
  return input;
}

Bytes InputFile::slice(Bytes within, std::uint64_t offset, std::uint64_t size,
                       std::string_view what) const {
  if (offset <= within.size() && size <= within.size() - offset)
    return within.subspan(offset, size);
  fail(
      "{} needs {} bytes from offset {}, and there are only {} in all; the file is truncated, as "
      "by an "
      "unfinished download, or corrupt",
      what, size, offset, within.size());
}

View InputFile::outline(std::string_view tensor, DType dtype, const Dims& shape) const {
  if (shape.size() > highest_rank)
    fail("tensor {} has rank {}, over the limit of {}", tensor, shape.size(), highest_rank);
  try {
    element_count(shape);
    return {nullptr, dtype, shape};
  } catch (const Error& error) {
    fail("tensor {}: {}; the header is corrupt", tensor, error.what());
  }
}

Item InputFile::mapped_item(std::string name, View view, Bytes within, std::uint64_t offset) const {
  std::int64_t span = view.size() == 0 ? 0 : itemsize(view.dtype);
  for (std::size_t axis = 0; axis < view.rank() && span > 0; ++axis) {
    std::int64_t length = 0;
    if (view.strides[axis] < 0 ||
        __builtin_mul_overflow(view.shape[axis] - 1, view.strides[axis], &length) ||
        __builtin_add_overflow(span, length, &span)) {
      fail("tensor {} has impossible strides; the header is corrupt", name);
    }
  }
  if (span == 0) offset = 0;
  if (offset > within.size() || std::cmp_greater(span, within.size() - offset))
    slice(within, offset, span, "tensor " + name);
  view.data = within.data() + offset;
  Item item{.name = std::move(name), .dtype = view.dtype, .shape = view.shape};
  const bool repeats = view.size() > span / itemsize(view.dtype);
  item.values = std::make_shared<MappedValues>(shared_from_this(), std::move(view), repeats);
  return item;
}

std::filesystem::path InputFile::sibling(std::string_view name) const {
  const auto relative = std::filesystem::path(name).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == "..") {
    fail("it refers to \"{}\", which is outside its own folder", name);
  }
  return path().parent_path() / relative;
}

Item skipped_item(std::string name, std::string reason) {
  return {.name = std::move(name), .skipped = std::move(reason)};
}

Item unread_tensor(std::string name, std::string reason) {
  return {.name = std::move(name), .skipped = std::move(reason), .is_unread_tensor = true};
}

void prefix_names(std::vector<Item>& items, std::size_t first, std::string_view prefix) {
  for (Item& item : std::span(items).subspan(first)) item.name.insert(0, prefix);
}

Item item_of(std::string name, const Tensor& tensor) {
  return {.name = std::move(name),
          .dtype = tensor.dtype(),
          .shape = tensor.shape(),
          .values = values_of(tensor)};
}

std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder) {
  std::error_code error;
  std::vector<std::filesystem::path> paths(std::filesystem::directory_iterator(folder, error), {});
  if (error) throw_system_error("list", folder, error.value());
  std::ranges::sort(
      paths, [](const auto& a, const auto& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  return paths;
}

std::string extension_of(const std::filesystem::path& path) {
  return to_lower(path.extension().string());
}

std::optional<std::int64_t> parse_integer(std::string_view text) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value)
                                                                  : std::nullopt;
}

}  // namespace tensorblame
