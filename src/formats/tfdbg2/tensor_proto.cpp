#include "formats/tfdbg2/tensor_proto.h"

#include "kernels/convert.h"
#include "tensor/tensorflow_dtype.h"
#include "tensorblame/health.h"

namespace tensorblame {
namespace {

constexpr int full_tensor_mode = 7;

std::vector<std::byte> typed_elements(const Message& proto, DType dtype) {
  using enum DType;
  const int size = itemsize(dtype);
  switch (dtype) {
    case float32: return proto.elements(5, size, true);
    case float64: return proto.elements(6, size, true);
    case complex64: return proto.elements(9, size, true);
    case complex128: return proto.elements(12, size, true);
    case int64: return proto.elements(10, size, false);
    case boolean: return proto.elements(11, size, false);
    case float16:
    case bfloat16: return proto.elements(13, size, false);
    case uint32: return proto.elements(16, size, false);
    case uint64: return proto.elements(17, size, false);
    default: return proto.elements(is_float(dtype) ? 18 : 7, size, is_float(dtype));
  }
}

/// Null if it does not hold numbers.
std::shared_ptr<const Values> read_values(const Message& proto, const std::string& name) {
  const auto dtype = dtype_with(tensorflow_dtypes, static_cast<int>(proto[1].integer));
  if (!dtype) return nullptr;
  Dims shape;
  for (const Message& dim : proto.child(2).children(2))
    shape.push_back(static_cast<std::int64_t>(dim[1].integer));
  View view = proto.file().outline(name, *dtype, shape);
  if (const Bytes content = proto[4].bytes; !content.empty())
    return proto.file().mapped_item(name, view, content).values;
  // A short list repeats its last value, and an empty one means zeros.
  const auto bytes = std::make_shared<std::vector<std::byte>>(typed_elements(proto, *dtype));
  const std::int64_t size = itemsize(*dtype);
  if (std::ssize(*bytes) <= size) {
    bytes->resize(size);
    std::ranges::fill(view.strides, 0);
  } else if (view.size() * size > std::ssize(*bytes) + std::int64_t{largest_header}) {
    proto.file().fail("tensor {} repeats its last value past the limit of {} bytes", name,
                      largest_header);
  } else {
    for (std::int64_t at = std::ssize(*bytes); at < view.size() * size; ++at)
      bytes->push_back(std::byte((*bytes)[at - size]));
  }
  view.data = bytes->data();
  return values_of(Tensor::borrow(view, bytes));
}

void set_dtype(Item& item, std::int64_t number) {
  const auto dtype = dtype_with(tensorflow_dtypes, static_cast<int>(number));
  item.dtype = dtype.value_or(item.dtype);
  item.known.dtype = dtype.has_value();
}

}  // namespace

void read_debug_tensor(const Message& proto, std::uint64_t mode, Item& item) {
  const auto values = read_values(proto, item.name);
  if (values == nullptr) return;
  const Tensor tensor = values->load();
  if (mode == full_tensor_mode) {
    item.known = {};
    item.dtype = tensor.dtype();
    item.shape = tensor.shape();
    item.values = values;
    return item.summary.reset();
  }
  std::vector<std::int64_t> slots;
  if (tensor.size() <= 11) {
    for_each_value(tensor.view(), [&](double slot) {
      slots.push_back(slot >= 0 && slot < 0x1p60 ? static_cast<std::int64_t>(slot) : 0);
    });
  }
  Summary& summary = *item.summary;
  const auto is = [&](HealthMode which, std::size_t count) {
    return mode == static_cast<std::uint64_t>(which) && slots.size() == count;
  };
  if (is(HealthMode::curt_health, 2)) {
    item.known.health = true;
    summary.count = 1;
    summary.nan = slots[1] != 0 ? 1 : 0;
  } else if (is(HealthMode::concise_health, 5) || is(HealthMode::full_health, 11)) {
    const auto counts = std::span(slots).subspan(slots.size() == 5 ? 1 : 4);
    item.known.health = item.known.kinds = item.known.count = true;
    summary = {.count = counts[0],
               .nan = counts[3],
               .pos_inf = counts[2],
               .neg_inf = counts[1],
               .zero = -1};
    if (slots.size() == 5) return;
    summary.negative = counts[4];
    summary.zero = counts[5];
    set_dtype(item, slots[2]);
  } else if (is(HealthMode::shape, 10)) {
    set_dtype(item, slots[1]);
    item.known.count = true;
    summary.count = slots[3];
    item.known.shape = slots[2] <= 6;  // Of a higher rank, only the last six extents are kept.
    if (item.known.shape) item.shape = Dims(std::span(slots).subspan(4, slots[2]));
  }
}

}  // namespace tensorblame
