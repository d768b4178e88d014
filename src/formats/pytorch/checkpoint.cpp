#include "formats/pytorch/checkpoint.h"

#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>

#include <unordered_set>

#include "formats/npy.h"
#include "tensor/dtype_table.h"
#include "tensor/words.h"

namespace tensorblame {
namespace {

using Kind = Pickled::Kind;

constexpr auto storage_classes = std::to_array<std::pair<DType, std::string_view>>({
    {DType::float64, "DoubleStorage"},
    {DType::float32, "FloatStorage"},
    {DType::float16, "HalfStorage"},
    {DType::bfloat16, "BFloat16Storage"},
    {DType::int64, "LongStorage"},
    {DType::int32, "IntStorage"},
    {DType::int16, "ShortStorage"},
    {DType::int8, "CharStorage"},
    {DType::uint8, "ByteStorage"},
    {DType::boolean, "BoolStorage"},
    {DType::complex64, "ComplexFloatStorage"},
    {DType::complex128, "ComplexDoubleStorage"},
});

/// None where a list has no such element, so that a malformed call reads as an empty one.
const Pickled& element(const Pickled* list, std::size_t index) {
  static const Pickled none;
  return list != nullptr && index < list->items.size() ? *list->items[index] : none;
}

Dims integers(const Pickled& node) {
  const Pickled& list = node.maker() == "Size" ? element(node.arguments, 0) : node;
  Dims values;
  for (const Pickled* item : list.items)
    values.push_back(item->kind == Kind::integer ? item->integer : -1);
  return values;
}

/// Protocol 2 has no bytes, and writes them as the text of a call to encode in Latin-1.
std::string bytes_of(const Pickled& node) {
  if (node.maker() != "encode") return std::string(node.text);
  const std::string_view text = element(node.arguments, 0).text;
  rapidjson::MemoryStream stream(text.data(), text.size());
  std::string bytes;
  for (unsigned code = 0; stream.Tell() < text.size() && rapidjson::UTF8<>::Decode(stream, &code);)
    bytes += static_cast<char>(code);
  return bytes;
}

/// It has no data unless the node is a Python float.
View float_of(const Pickled& node) {
  const bool is_float = node.kind == Kind::real && node.text.size() == sizeof(double);
  View view(is_float ? node.text.data() : nullptr, DType::float64, Dims{});
  view.byte_swapped = true;
  return view;
}

std::string describe(const Pickled& node) {
  switch (node.kind) {
    case Kind::none: return "None";
    case Kind::integer:
    case Kind::real: return "a Python number";
    case Kind::text: return "a string";
    case Kind::bytes: return "bytes";
    case Kind::list:
    case Kind::dict: return "it holds no tensor";
    default:
      return fmt::format("an object made by {}",
                         node.callable != nullptr ? node.maker() : node.text);
  }
}

class Walker {
 public:
  Walker(const InputFile& file, std::size_t nodes, const StorageReader& storages, Items& items)
      : file_(file), storages_(storages), items_(items), visits_left_(16 * nodes + 1024) {}

  /// Returns whether there was a tensor in it. If not, it is listed once, as a whole.
  bool walk(const Pickled& node, const std::string& name) {
    // A pickle can share a list so often that writing it out in full would never end.
    if (visits_left_-- == 0) file_.fail("its pickle repeats its own contents too often to list");
    if (std::ssize(path_) > deepest_nesting)
      file_.fail("its pickle nests more than {} deep", deepest_nesting);
    name_bytes_ += name.size();
    if (name_bytes_ > largest_header)
      file_.fail("the names in its pickle come to over {} bytes", largest_header);
    if (!path_.insert(&node).second) return false;
    const std::size_t listed = items_.size();
    const std::string own_name = name.empty() ? file_.path().stem().string() : name;
    bool found = true;
    if (auto item = read_tensor(node.maker(), node.arguments, node.state, own_name, 0)) {
      items_.push_back(std::move(*item));
    } else if (const View number = float_of(node);
               number.data != nullptr && summarize(number).nan > 0) {
      items_.push_back(item_of(own_name, Tensor::copy_of(number)));  // Such as a saved loss.
    } else if (!walk_contents(node, name)) {
      found = false;
      items_.resize(listed);
      items_.push_back(skipped_item(own_name, describe(node)));
    }
    path_.erase(&node);
    return found;
  }

 private:
  bool walk_contents(const Pickled& node, const std::string& name) {
    const auto under = [&](const std::string& key) {
      return name.empty() ? key : name + "." + key;
    };
    const auto key_at = [&](std::size_t i) {
      const Pickled& key = *node.items[i];
      return key.kind == Kind::text
                 ? std::string(key.text)
                 : std::to_string(key.kind == Kind::integer ? key.integer : i / 2);
    };
    bool is_module = false;
    for (std::size_t i = 0; node.has_keys && i < node.items.size(); i += 2)
      is_module |= key_at(i) == "_parameters";
    bool found = false;
    for (std::size_t i = 0; i + (node.has_keys ? 1 : 0) < node.items.size();
         i += node.has_keys ? 2 : 1) {
      const std::string key = node.has_keys ? key_at(i) : std::to_string(i);
      // A whole module gets the names of its state_dict, and its settings are not worth a mention.
      const bool is_table = is_module && is_one_of(key, "_parameters _buffers _modules");
      const std::size_t listed = items_.size();
      const bool here = walk(*node.items[node.has_keys ? i + 1 : i], is_table ? name : under(key));
      if (!here && is_module) items_.resize(listed);
      found |= here;
    }
    for (const Pickled* part : {node.state, node.kind == Kind::object ? node.arguments : nullptr}) {
      const std::size_t listed = items_.size();
      const bool here = part != nullptr && walk(*part, name);
      if (!here) items_.resize(listed);
      found |= here;
    }
    return found;
  }

  std::optional<Item> read_tensor(std::string_view maker, const Pickled* arguments,
                                  const Pickled* state, const std::string& name, int depth) {
    if (depth > 8) return std::nullopt;
    const Pickled& first = element(arguments, 0);
    if (is_one_of(maker, "_rebuild_tensor _rebuild_tensor_v2 _rebuild_tensor_v3"))
      return read_strided(maker, arguments, name);
    if (maker.starts_with("_rebuild_parameter") || maker.starts_with("_rebuild_device_tensor")) {
      return read_tensor(first.maker(), first.arguments, first.state, name, depth + 1);
    }
    if (maker.starts_with("_rebuild_from_type"))
      return read_tensor(first.text, &element(arguments, 2), nullptr, name, depth + 1);
    if (maker == "_rebuild_sparse_tensor")
      return read_sparse(element(first.arguments, 0).text, element(arguments, 1), name, depth);
    if (maker == "_reconstruct" && first.text == "ndarray") {
      return read_ndarray(element(state, 4), element(state, 2), element(state, 1),
                          element(state, 3).integer != 0, name);
    }
    if (maker == "_frombuffer") {
      return read_ndarray(first, element(arguments, 1), element(arguments, 2),
                          element(arguments, 3).text == "F", name);
    }
    if (is_one_of(maker,
                  "_rebuild_qtensor _rebuild_meta_tensor_no_storage _rebuild_nested_tensor")) {
      return skipped_item(name, "quantised, meta and nested tensors cannot be decoded");
    }
    return std::nullopt;
  }

  Item read_strided(std::string_view maker, const Pickled* arguments, const std::string& name) {
    const auto storage = storage_id_of(element(arguments, 0));
    if (!storage) return skipped_item(name, "its storage is not in the file");
    const auto dtype =
        maker.ends_with("v3") ? dtype_named(element(arguments, 6).text) : storage->dtype;
    if (!dtype) return skipped_item(name, "its dtype cannot be decoded");
    View view = file_.outline(name, *dtype, integers(element(arguments, 2)));
    view.strides = integers(element(arguments, 3));
    std::int64_t offset = element(arguments, 1).integer;
    bool overflows = __builtin_mul_overflow(offset, itemsize(*dtype), &offset);
    for (std::int64_t& stride : view.strides)
      overflows |= __builtin_mul_overflow(stride, itemsize(*dtype), &stride);
    if (overflows || view.strides.size() != view.rank())
      file_.fail("tensor {} has impossible strides; the file is corrupt", name);
    return storages_(name, storage->key, view, offset);
  }

  Item read_sparse(std::string_view layout, const Pickled& parts, const std::string& name,
                   int depth) {
    const bool is_csr = layout == "torch.sparse_csr";
    std::vector<Tensor> arrays;
    for (std::size_t i = 0; i < (is_csr ? 3 : 2) && (is_csr || layout == "torch.sparse_coo"); ++i) {
      const Pickled& part = element(&parts, i);
      const auto item = read_tensor(part.maker(), part.arguments, part.state, name, depth + 1);
      if (item && item->values != nullptr) arrays.push_back(item->values->load());
    }
    if (arrays.size() != (is_csr ? 3 : 2))
      return skipped_item(name, fmt::format("the layout {} cannot be decoded", layout));
    const Dims shape = integers(element(&parts, arrays.size()));
    try {
      return item_of(
          name, is_csr ? Tensor::csr(arrays[0].view(), arrays[1].view(), arrays[2].view(), shape)
                       : Tensor::coo(arrays[0].view(), arrays[1].view(), shape));
    } catch (const Error& error) {
      return skipped_item(name, error.what());
    }
  }

  /// The state is a version, the shape, the dtype, whether it is in Fortran order, and the bytes.
  Item read_ndarray(const Pickled& data, const Pickled& type, const Pickled& shape, bool is_fortran,
                    const std::string& name) {
    View view;
    if (!apply_numpy_type(element(type.arguments, 0).text, view))
      return skipped_item(name, "a NumPy array that does not hold numbers");
    view = file_.outline(name, view.dtype, integers(shape));
    view.byte_swapped = element(type.state, 1).text == ">";
    if (is_fortran) make_fortran_order(view);
    const std::string bytes = bytes_of(data);
    view.data = file_
                    .slice(std::as_bytes(std::span(bytes)), 0, view.size() * itemsize(view.dtype),
                           "tensor " + name)
                    .data();
    return item_of(name, Tensor::copy_of(view));
  }

  const InputFile& file_;
  const StorageReader& storages_;
  Items& items_;
  std::size_t visits_left_;
  std::size_t name_bytes_ = 0;
  std::unordered_set<const Pickled*> path_;
};

}  // namespace

std::optional<StorageId> storage_id_of(const Pickled& node) {
  if (node.kind != Kind::persistent || element(node.arguments, 0).text != "storage")
    return std::nullopt;
  const std::string_view type = element(node.arguments, 1).text;
  const auto dtype = dtype_with(storage_classes, type);
  return StorageId{element(node.arguments, 2).text, dtype,
                   dtype                     ? itemsize(*dtype)
                   : type == "QInt32Storage" ? 4
                                             : 1};
}

void list_tensors(const InputFile& file, const Pickled& root, std::size_t nodes,
                  const StorageReader& storages, Items& items) {
  Walker(file, nodes, storages, items).walk(root, "");
}

}  // namespace tensorblame
