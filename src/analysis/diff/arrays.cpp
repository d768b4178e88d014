#include "analysis/diff/arrays.h"

#include <cstring>

#include "kernels/convert.h"

namespace tensorblame {
namespace {

View flat(const Tensor& tensor) { return {tensor.view().data, tensor.dtype(), {tensor.size()}}; }

}  // namespace

Tensor dense(const Tensor& tensor) {
  const View& view = tensor.view();
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(view.data) % itemsize(view.dtype) == 0;
  return view.is_dense() && is_aligned && !view.byte_swapped ? tensor : Tensor::copy_of(view);
}

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result(dtype, tensor.shape());
  const std::byte* source = tensor.view().bytes();
  if (dtype == DType::float32) {
    decode_run(source, tensor.dtype(), tensor.size(), elements<float>(result).data());
  } else {
    std::byte* target = elements<std::byte>(result).data();
    for_each_value(tensor.view(), [&](double value) {
      write_element(dtype, value, std::exchange(target, target + itemsize(dtype)));
    });
  }
  return result;
}

void scatter(const std::byte* source, const View& target) {
  if (target.size() == 0) return;
  const Layout layout(target, Layout::Order::row_major);
  const std::int64_t item = itemsize(target.dtype);
  layout.for_each_row(0, target.size(), [&](const std::byte* row, std::int64_t length) {
    auto* next = const_cast<std::byte*>(row);
    if (layout.rows_are_dense()) {
      std::memcpy(next, source, length * item);
    } else if (item == 4) {
      for (std::int64_t i = 0; i < length; ++i)
        std::memcpy(next + i * layout.row_stride(), source + 4 * i, 4);
    } else {
      for (std::int64_t i = 0; i < length; ++i)
        std::memcpy(next + i * layout.row_stride(), source + item * i, item);
    }
    source += length * item;
  });
}

bool is_masked(double value) { return value <= -1e30 || std::abs(value + 65504) <= 64; }

Difference compare_unmasked(const Tensor& reference, const Tensor& candidate) {
  const Difference plain = compare(flat(reference), flat(candidate));
  if (plain.first < 0 || itemsize(reference.dtype()) > 4 || !is_float(reference.dtype()))
    return plain;
  const auto has_mask = [](const Tensor& tensor) {
    const Summary summary = summarize(tensor.view());
    return summary.neg_inf > 0 || is_masked(summary.min);
  };
  if (!has_mask(reference) && !has_mask(candidate)) return plain;

  const Tensor left = converted(reference, DType::float32).clone();
  const Tensor right = converted(candidate, DType::float32).clone();
  constexpr float mildest_mask = -9e3;
  for (std::int64_t i = 0; i < left.size(); ++i) {
    float& a = elements<float>(left)[i];
    float& b = elements<float>(right)[i];
    if (a <= mildest_mask && b <= mildest_mask && (is_masked(a) || is_masked(b))) a = b = 0;
  }
  return compare(flat(left), flat(right));
}

}  // namespace tensorblame
