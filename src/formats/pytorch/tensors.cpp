#include "formats/pytorch/tensors.h"

#include "formats/computed_values.h"
#include "formats/npy.h"
#include "formats/packed.h"
#include "formats/pytorch/escapes.h"
#include "kernels/layout.h"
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

StorageId storage_id(std::string_view type, std::string_view key, std::int64_t count) {
  const auto dtype = dtype_with(storage_classes, type);
  const int size_without_dtype = type == "QInt32Storage" ? 4 : 1;
  return {key, dtype, dtype ? itemsize(*dtype) : size_without_dtype, count};
}

/// Protocol 0 has only the printed form: ('storage', <class 'torch.FloatStorage'>, '0', 'cpu', 2).
std::optional<StorageId> storage_id_in(std::string_view printed) {
  constexpr std::size_t longest = 256;
  const auto parts = split(printed.substr(0, longest), '\'');
  if (parts.size() < 9 || parts[1] != "storage") return std::nullopt;
  const std::string_view count = trim(parts[8].substr(parts[8].find(',') + 1));
  return storage_id(parts[3].substr(parts[3].rfind('.') + 1), parts[5],
                    parse_integer(count.substr(0, count.find_first_of(",)"))).value_or(-1));
}

/// Negates one number in place. Floats keep their sign in the top bit, and integers wrap around.
void negate(std::byte* number, DType dtype) {
  const int size = itemsize(dtype);
  if (is_float(dtype)) return void(number[size - 1] ^= std::byte{0x80});
  std::uint64_t bits = 0;
  std::memcpy(&bits, number, size);
  bits = -bits;
  std::memcpy(number, &bits, size);
}

/// PyTorch puts off negating or conjugating a view, and saves a flag beside the original values.
Item with_flags_applied(Item item, const Pickled& metadata) {
  const Pickled& flags =
      metadata.maker() == "restore_type_tag" ? element(metadata.arguments, 0) : metadata;
  const bool negates = member(flags, "neg").integer != 0;
  const bool conjugates = member(flags, "conj").integer != 0 && is_complex(item.dtype);
  if (!negates && !conjugates) return item;
  if (item.dtype == DType::boolean || (is_float(item.dtype) && itemsize(item.dtype) == 1))
    return unread_tensor(item.name, "it is saved as negated, which its dtype does not allow");
  const auto fill = [=, stored = item.values->load()](std::int64_t first, std::int64_t count,
                                                      std::byte* target) {
    Layout(stored.view(), Layout::Order::row_major).gather(first, count, target);
    const DType dtype = stored.dtype();
    const DType part = is_complex(dtype) ? complex_part(dtype) : dtype;
    for (; count > 0; --count, target += itemsize(dtype)) {
      if (negates) negate(target, part);
      if (is_complex(dtype) && negates != conjugates) negate(target + itemsize(part), part);
    }
  };
  item.values = computed_values(item.dtype, item.shape, fill);
  return item;
}

}  // namespace

std::optional<StorageId> storage_id_of(const Pickled& node) {
  if (node.kind != Kind::persistent) return std::nullopt;
  if (node.arguments == nullptr) return storage_id_in(node.text);
  const auto field = [&](std::size_t index) -> auto& { return element(node.arguments, index); };
  if (field(0).text != "storage") return std::nullopt;
  StorageId id = storage_id(field(1).text, field(2).text, field(4).integer);
  id.first = element(&field(5), 1).integer;
  return id;
}

Dims shape_of_unpaired(Dims shape) {
  if (shape.empty()) return {2};
  std::int64_t& last = shape[shape.size() - 1];
  if (__builtin_mul_overflow(last, 2, &last)) last = -1;
  return shape;
}

bool is_parameter(const Pickled& node) {
  const bool requires_grad =
      node.maker().starts_with("_rebuild_tensor") && element(node.arguments, 4).integer != 0;
  return requires_grad || node.maker().starts_with("_rebuild_parameter");
}

const Pickled* attributes_of(const Pickled& tensor) {
  const bool has_any =
      is_one_of(tensor.maker(), "_rebuild_parameter_with_state _rebuild_from_type_v2");
  return has_any ? &element(tensor.arguments, 3) : nullptr;
}

std::optional<Item> TensorReader::read(const Pickled& node, const std::string& name) const {
  if (const auto storage = storage_id_of(node)) {
    if (!storage->dtype) return unread_tensor(name, "a storage with no dtype");
    return read_strided({storage->key, *storage->dtype, {storage->count}, {1}}, name);
  }
  return read_call(node.maker(), node.arguments, node.state, name, 0);
}

std::optional<Item> TensorReader::read_number(const Pickled& node, const std::string& name) const {
  if (node.maker() == "scalar")
    return read_ndarray(element(node.arguments, 1), element(node.arguments, 0), {}, false, name);
  if (node.kind != Kind::real) return std::nullopt;
  const double value = node.real();
  return item_of(name, Tensor::copy_of(View(&value, Dims{})));
}

std::optional<Item> TensorReader::read_call(std::string_view maker, const Pickled* arguments,
                                            const Pickled* state, const std::string& name,
                                            int depth) const {
  if (depth > 8) return std::nullopt;
  const Pickled& first = element(arguments, 0);
  if (is_one_of(maker, "_rebuild_tensor _rebuild_tensor_v2 _rebuild_tensor_v3"))
    return read_dense(maker, arguments, name);
  if (maker.starts_with("_rebuild_parameter") || maker.starts_with("_rebuild_device_tensor"))
    return read_call(first.maker(), first.arguments, first.state, name, depth + 1);
  if (maker.starts_with("_rebuild_from_type"))
    return read_call(first.text, &element(arguments, 2), nullptr, name, depth + 1);
  if (maker == "_rebuild_sparse_tensor")
    return read_sparse(element(first.arguments, 0).text, element(arguments, 1), name, depth);
  if (maker == "_reconstruct" && first.text == "ndarray") {
    // The state is a version, the shape, the dtype, whether it is in Fortran order, and the bytes.
    return read_ndarray(element(state, 4), element(state, 2), integers(element(state, 1)),
                        element(state, 3).integer != 0, name);
  }
  if (maker == "_frombuffer") {
    return read_ndarray(first, element(arguments, 1), integers(element(arguments, 2)),
                        element(arguments, 3).text == "F", name);
  }
  if (is_one_of(maker, "_rebuild_qtensor _rebuild_meta_tensor_no_storage _rebuild_nested_tensor"))
    return unread_tensor(name, "quantised, meta and nested tensors cannot be decoded");
  return std::nullopt;
}

/// The arguments are the storage, offset, shape, strides, whether it requires a gradient, hooks, a
/// dtype from version 3 on, and flags.
Item TensorReader::read_dense(std::string_view maker, const Pickled* arguments,
                              const std::string& name) const {
  const auto storage = storage_id_of(element(arguments, 0));
  if (!storage) return unread_tensor(name, "its storage is not in the file");
  const bool names_dtype = maker.ends_with("v3");
  const std::string_view type = names_dtype ? element(arguments, 6).text : "";
  const auto dtype = type == float4_pairs ? DType::uint8
                     : names_dtype        ? dtype_named(type)
                                          : storage->dtype;
  if (!dtype) return unread_tensor(name, fmt::format("its dtype, {:.40}, cannot be decoded", type));
  StridedTensor tensor{storage->key, *dtype, integers(element(arguments, 2)),
                       integers(element(arguments, 3))};
  if (__builtin_add_overflow(storage->first, element(arguments, 1).integer, &tensor.offset))
    tensor.offset = -1;
  const Item item = read_strided(tensor, name);
  if (type != float4_pairs)
    return with_flags_applied(item, element(arguments, names_dtype ? 7 : 6));
  return packed_item(name, packed_float4_e2m1, shape_of_unpaired(item.shape), item.values->load());
}

Item TensorReader::read_strided(const StridedTensor& tensor, const std::string& name) const {
  View view = file_.outline(name, tensor.dtype, tensor.shape);
  view.strides = tensor.strides;
  std::int64_t offset = 0;
  bool overflows = __builtin_mul_overflow(tensor.offset, itemsize(view.dtype), &offset);
  for (std::int64_t& stride : view.strides)
    overflows |= __builtin_mul_overflow(stride, itemsize(view.dtype), &stride);
  if (overflows || view.strides.size() != view.rank())
    file_.fail("tensor {} has impossible strides; the file is corrupt", name);
  return storages_(name, tensor.storage, view, offset);
}

Item TensorReader::read_sparse(std::string_view layout, const Pickled& parts,
                               const std::string& name, int depth) const {
  const bool is_csr = layout == "torch.sparse_csr";
  std::vector<Tensor> arrays;
  for (std::size_t i = 0; i < (is_csr ? 3 : 2) && (is_csr || layout == "torch.sparse_coo"); ++i) {
    const Pickled& part = element(&parts, i);
    const auto item = read_call(part.maker(), part.arguments, part.state, name, depth + 1);
    if (item && item->values != nullptr) arrays.push_back(item->values->load());
  }
  if (arrays.size() != (is_csr ? 3 : 2))
    return unread_tensor(name, fmt::format("the layout {} cannot be decoded", layout));
  const Dims shape = integers(element(&parts, arrays.size()));
  try {
    return item_of(name,
                   is_csr ? Tensor::csr(arrays[0].view(), arrays[1].view(), arrays[2].view(), shape)
                          : Tensor::coo(arrays[0].view(), arrays[1].view(), shape));
  } catch (const Error& error) {
    return unread_tensor(name, error.what());
  }
}

Item TensorReader::read_ndarray(const Pickled& data, const Pickled& type, const Dims& shape,
                                bool is_fortran, const std::string& name) const {
  // NumPy's own types are given by their codes, and those of ml_dtypes by their classes.
  const Pickled& code = element(type.arguments, 0);
  const auto added = code.kind == Kind::global ? dtype_named(code.text) : std::nullopt;
  View view;
  if (!added && !apply_numpy_type(code.text, view))
    return code.kind == Kind::global
               ? unread_tensor(name, fmt::format("its dtype, {:.40}, cannot be decoded", code.text))
               : skipped_item(name, "a NumPy array that does not hold numbers");
  view = file_.outline(name, added.value_or(view.dtype), shape);
  view.byte_swapped = element(type.state, 1).text == ">";
  if (is_fortran) make_fortran_order(view);
  const std::string decoded =
      data.maker() == "encode" ? to_latin1(element(data.arguments, 0).text) : "";
  const std::string_view bytes = decoded.empty() ? data.text : decoded;
  view.data = file_
                  .slice(std::as_bytes(std::span(bytes)), 0, view.size() * itemsize(view.dtype),
                         "tensor " + name)
                  .data();
  return item_of(name, Tensor::copy_of(view));
}

}  // namespace tensorblame
