// NumPy's .npy, and the zip of them that is .npz.
#include "formats/npy.h"

#include <mutex>

#include "formats/readers.h"
#include "formats/zip.h"
#include "kernels/decode.h"
#include "tensor/numpy_dtype.h"
#include "tensor/words.h"

namespace tensorblame {
namespace {

constexpr std::size_t largest_npy_header = 1 << 20;

struct Header {
  std::uint64_t size = 0;
  std::string type;
  std::optional<View> view;  ///< Empty if the elements are not numbers.
};

Header read_header(const InputFile& file, Bytes bytes, std::string_view tensor) {
  Cursor cursor(file, bytes, "the .npy header");
  const bool has_magic = as_text(cursor.take(6)) == "\x93NUMPY";
  const int version = cursor.get<std::array<std::uint8_t, 2>>()[0];
  if (!has_magic || version < 1 || version > 3)
    file.fail("tensor {} is not in .npy format 1, 2 or 3; the file is corrupt", tensor);
  const std::uint32_t length =
      version == 1 ? cursor.get<std::uint16_t>() : cursor.get<std::uint32_t>();
  if (length > largest_npy_header)
    file.fail("tensor {} has a header of {} bytes, over the limit of {}", tensor, length,
              largest_npy_header);
  const std::string_view text = as_text(cursor.take(length));
  const auto value_of = [&](std::string_view key) {
    const std::size_t colon = text.find(':', text.rfind(key));
    if (colon == std::string_view::npos)
      file.fail("the header of tensor {} has no `{}`; it is corrupt", tensor, key);
    return trim(text.substr(colon + 1));
  };
  const std::string_view type = value_of("descr");
  Header header{cursor.offset(), "structured"};
  if (type.empty() || type.starts_with('[')) return header;
  header.type = type.substr(1, type.find(type[0], 1) - 1);
  View element;
  if (!apply_numpy_type(header.type, element)) return header;

  const std::string_view extents = value_of("shape");
  if (!extents.starts_with('('))
    file.fail("the shape of tensor {} is not a tuple; the header is corrupt", tensor);
  Dims shape;
  for (std::string_view extent : split(extents.substr(1, extents.find(')') - 1), ',')) {
    extent = trim(extent.substr(0, extent.find('L')));  // Python 2 wrote 3L.
    if (extent.empty()) continue;
    if (!parse_integer(extent))
      file.fail("tensor {} has the extent {}; the header is corrupt", tensor, extent);
    shape.push_back(*parse_integer(extent));
  }
  header.view = file.outline(tensor, element.dtype, shape);
  header.view->byte_swapped = element.byte_swapped;
  if (value_of("fortran_order").starts_with("True")) make_fortran_order(*header.view);
  return header;
}

Item not_numbers(std::string name, const Header& header) {
  // NumPy writes these for all the narrow types of ml_dtypes, and for any that it has read back.
  if (is_one_of(header.type, "<V1 >V1 |V1 |V2")) {
    return unread_tensor(std::move(name),
                         fmt::format("its type, {}, does not say which narrow number it is: save "
                                     "it as safetensors, or as float32",
                                     header.type));
  }
  if (header.type == "|O" || header.type == "structured") {
    return unread_tensor(std::move(name), fmt::format("its type, {}, is not one that can be "
                                                      "summarised: save each array by itself",
                                                      header.type));
  }
  return skipped_item(std::move(name),
                      fmt::format("its type, {}, is not one that can be summarised", header.type));
}

/// Types that NumPy lacks, where the code that it writes for them stands for just one.
constexpr auto added_dtypes = std::to_array<std::pair<DType, std::string_view>>({
    {DType::bfloat16, "V2"},
    {DType::bfloat16, "h2"},  // From one release of MindSpore.
    {DType::float8_e5m2, "f1"},
    {DType::complex32, "c4"},
    {DType::bcomplex32, "V4"},
});

class DeflatedValues : public Values {
 public:
  DeflatedValues(ZipEntry entry, std::uint64_t offset, View view)
      : entry_(std::move(entry)), offset_(offset), view_(std::move(view)) {}

  Tensor load() const override {
    const auto contents = std::make_shared<Tensor>(entry_.load());
    View view = view_;
    view.data = contents->view().bytes() + offset_;
    return Tensor::borrow(view, contents);
  }

  void for_each_piece(const std::function<void(const View&)>& visit) const override {
    view_.is_dense() ? for_each_stored_piece(visit) : visit(load().view());
  }

  Summary summarize() const override {
    const Summary& total = survey().summary;
    // Only the position of a bad element depends on the order.
    return total.first_bad < 0 || view_.is_dense() ? total : load().summary();
  }

  std::vector<double> sample() const override { return survey().sample; }
  bool is_compressed() const override { return true; }

 private:
  struct Survey {
    Summary summary;
    std::vector<double> sample;
  };

  /// Both in one pass, since inflating takes far longer than either.
  const Survey& survey() const {
    const std::scoped_lock lock(mutex_);
    if (survey_) return *survey_;
    Survey survey;
    const std::int64_t gap = view_.size() / sample_size | 1;
    for_each_stored_piece([&](const View& piece) {
      for (std::int64_t at = std::ssize(survey.sample) * gap - survey.summary.count;
           at < piece.size(); at += gap)
        survey.sample.push_back(read_element(piece, piece.address({at})));
      survey.summary.append(tensorblame::summarize(piece));
    });
    return survey_.emplace(std::move(survey));
  }

  void for_each_stored_piece(const std::function<void(const View&)>& visit) const {
    entry_.stream(offset_, 1 << 18, [&](Bytes bytes) {
      View piece(bytes.data(), view_.dtype, {std::ssize(bytes) / itemsize(view_.dtype)});
      piece.byte_swapped = view_.byte_swapped;
      visit(piece);
      return true;
    });
  }

  ZipEntry entry_;
  std::uint64_t offset_;
  View view_;
  mutable std::mutex mutex_;
  mutable std::optional<Survey> survey_;
};

Item read_deflated(const ZipEntry& entry, std::string name) {
  Header header;
  // Nearly every header fits the first piece, and the rest need not be inflated to find that out.
  for (const std::size_t piece : {std::size_t{512}, largest_npy_header + 16}) {
    entry.stream(0, piece, [&](Bytes start) {
      if (piece > 512 || as_text(start).find('\n', 12) != std::string_view::npos)
        header = read_header(*entry.file, start, name);
      return false;
    });
    if (header.size > 0) break;
  }
  if (!header.view) return not_numbers(std::move(name), header);
  const View& view = *header.view;
  const std::uint64_t bytes = view.size() * itemsize(view.dtype);
  if (bytes != entry.size - header.size) {
    entry.file->fail("tensor {} needs {} bytes and has {}; the file is corrupt", name, bytes,
                     entry.size - header.size);
  }
  return {.name = std::move(name),
          .dtype = view.dtype,
          .shape = view.shape,
          .values = std::make_shared<DeflatedValues>(entry, header.size, view)};
}

Item read_stored(const InputFile& file, Bytes bytes, std::string name) {
  const Header header = read_header(file, bytes, name);
  if (!header.view) return not_numbers(std::move(name), header);
  return file.mapped_item(std::move(name), *header.view, bytes, header.size);
}

}  // namespace

bool apply_numpy_type(std::string_view type, View& view) {
  view.byte_swapped = type.starts_with('>');
  // Plain bytes have no byte order, and that is all that tells them from a type of ml_dtypes.
  if (type.starts_with('V') || type.starts_with("|V")) return false;
  type.remove_prefix(std::min(type.find_first_not_of("<>|="), type.size()));
  auto dtype = dtype_with(numpy_dtypes, type);
  if (!dtype) dtype = dtype_with(added_dtypes, type);
  if (dtype) view.dtype = *dtype;
  return dtype.has_value();
}

void make_fortran_order(View& view) {
  if (view.size() == 0) return;
  std::int64_t stride = itemsize(view.dtype);
  for (std::size_t axis = 0; axis < view.rank(); ++axis)
    view.strides[axis] = std::exchange(stride, stride * view.shape[axis]);
}

Item npy_item(const std::filesystem::path& path, const std::string& name) {
  const auto read = [=] {
    const Input file = InputFile::open(path);
    return read_stored(*file, file->bytes(), name);
  };
  Item item = read();
  if (item.values != nullptr)
    item.values = reopened_values([=] {
      auto values = read().values;
      if (values == nullptr) throw Error(path.string() + " changed while it was being read");
      return values;
    });
  return item;
}

void read_npy(const Input& file, Items& items) {
  const std::string name = file->path().stem();
  items.push_back(npy_item(file->path(), name));
  if (const Header header = read_header(*file, file->bytes(), name); header.view) {
    const std::uint64_t end = header.size + header.view->size() * itemsize(header.view->dtype);
    list_trailing_bytes(file->bytes().size() - end, items);
  }
}

void read_npz(std::span<const ZipEntry> entries, Items& items) {
  for (const ZipEntry& entry : entries) {
    if (!entry.name.ends_with(".npy")) {
      items.push_back(skipped_item(entry.name, "it is not a .npy file"));
      continue;
    }
    std::string name = entry.name.substr(0, entry.name.size() - 4);
    items.push_back(entry.is_deflated ? read_deflated(entry, std::move(name))
                                      : read_stored(*entry.file, entry.stored, std::move(name)));
  }
}

}  // namespace tensorblame
