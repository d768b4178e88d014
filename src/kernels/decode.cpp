#include "kernels/decode.h"

#include <array>

#include "kernels/cuda/device.h"

namespace tensorblame {
namespace {

template <class Word>
void swap_words(std::byte* begin, const std::byte* end) {
  for (std::byte* at = begin; at != end; at += sizeof(Word)) {
    const Word swapped = std::byteswap(load_unaligned<Word>(at));
    std::memcpy(at, &swapped, sizeof swapped);
  }
}

}  // namespace

FloatFormat float_format(DType dtype) {
  switch (dtype) {
    case DType::float64: return {52, 0x1p-1022};
    case DType::float32: return {23, 0x1p-126};
    case DType::float16: return {10, 0x1p-14};
    case DType::bfloat16: return {7, 0x1p-126};
    default:
      const auto decoder = float8_decoder(dtype);
      return {decoder.mantissa_bits, std::ldexp(1.0, 1 - decoder.bias)};
  }
}

void swap_bytes(std::byte* elements, std::int64_t count, DType dtype) {
  const std::byte* end = elements + count * itemsize(dtype);
  switch (is_complex(dtype) ? itemsize(dtype) / 2 : itemsize(dtype)) {
    case 2: return swap_words<std::uint16_t>(elements, end);
    case 4: return swap_words<std::uint32_t>(elements, end);
    case 8: return swap_words<std::uint64_t>(elements, end);
    default: return;
  }
}

double read_element(const View& view, const std::byte* address) {
  std::array<std::byte, itemsize(DType::complex128)> native{};
  if (!view.device.is_cpu()) {
    View element = view;
    element.data = address;
    element.shape = element.strides = {};
    const cuda::HostCopy copy(element);
    return read_element(copy.view, copy.view.bytes());
  }
  if (view.byte_swapped) {
    std::memcpy(native.data(), address, itemsize(view.dtype));
    swap_bytes(native.data(), 1, view.dtype);
    address = native.data();
  }
  return with_decoder(view.dtype, [&](auto decode) -> double { return decode(address); });
}

}  // namespace tensorblame
