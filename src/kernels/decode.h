// How stored bytes become numbers. Decoders are branch-free, so that loops over them vectorise.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>

#include "kernels/host_device.h"
#include "tensorblame/view.h"

namespace tensorblame {

template <class T>
TENSORBLAME_SHARED inline T load_unaligned(const std::byte* address) {
  T value;
  std::memcpy(static_cast<void*>(&value), address, sizeof value);
  return value;
}

/// A type that C++ has, widened to `Number`.
template <class Stored, class Number>
struct PlainDecoder {
  static constexpr int size = sizeof(Stored);
  TENSORBLAME_SHARED Number operator()(const std::byte* at) const {
    return static_cast<Number>(load_unaligned<Stored>(at));
  }
};

struct BoolDecoder {
  static constexpr int size = 1;
  TENSORBLAME_SHARED float operator()(const std::byte* at) const {
    return *at != std::byte{0} ? 1.0F : 0.0F;
  }
};

struct BFloat16Decoder {
  static constexpr int size = 2;
  TENSORBLAME_SHARED float operator()(const std::byte* at) const {
    return std::bit_cast<float>(std::uint32_t{load_unaligned<std::uint16_t>(at)} << 16);
  }
};

/// float16 and the 8-bit floats, which differ only in these constants.
template <class Bits>
struct MinifloatDecoder {
  static constexpr int size = sizeof(Bits);
  static constexpr std::int32_t never = 1 << 20;

  std::int32_t mantissa_bits;
  std::int32_t bias;
  std::int32_t infinity = never;   ///< The magnitude bits of Inf; all above are NaN.
  std::int32_t first_nan = never;  ///< The lowest magnitude bits that mean NaN.
  std::int32_t nan_bits = never;   ///< One whole pattern that means NaN.
  std::int32_t sign_bit = 1 << (8 * size - 1);
  float lowest_value = 0;  ///< What all-zero bits mean. Only e8m0 has no zero.

  TENSORBLAME_SHARED float operator()(const std::byte* at) const {
    const std::int32_t bits = load_unaligned<Bits>(at);
    const std::int32_t magnitude = bits & ~sign_bit;
    const auto normal =
        std::bit_cast<float>((magnitude << (23 - mantissa_bits)) + ((127 - bias) << 23));
    const auto ulp = std::bit_cast<float>((128 - bias - mantissa_bits) << 23);
    const float subnormal = static_cast<float>(magnitude) * ulp + lowest_value;
    float value = magnitude < (1 << mantissa_bits) ? subnormal : normal;
    value = magnitude == infinity ? std::numeric_limits<float>::infinity() : value;
    value = magnitude >= first_nan ? std::numeric_limits<float>::quiet_NaN() : value;
    value = bits == nan_bits ? std::numeric_limits<float>::quiet_NaN() : value;
    return (bits & sign_bit) != 0 ? -value : value;
  }
};

constexpr MinifloatDecoder<std::uint16_t> float16_decoder() { return {10, 15, 0x7c00, 0x7c01}; }

constexpr MinifloatDecoder<std::uint8_t> float8_decoder(DType dtype) {
  using enum DType;
  switch (dtype) {
    case float8_e3m4: return {4, 3, 0x70, 0x71};
    case float8_e4m3: return {3, 7, 0x78, 0x79};
    case float8_e5m2: return {2, 15, 0x7c, 0x7d};
    case float8_e4m3fn: return {.mantissa_bits = 3, .bias = 7, .first_nan = 0x7f};
    case float8_e4m3b11fnuz: return {.mantissa_bits = 3, .bias = 11, .nan_bits = 0x80};
    case float8_e4m3fnuz: return {.mantissa_bits = 3, .bias = 8, .nan_bits = 0x80};
    case float8_e5m2fnuz: return {.mantissa_bits = 2, .bias = 16, .nan_bits = 0x80};
    case float8_e5m3fnu: return {.mantissa_bits = 3, .bias = 15, .nan_bits = 0xff, .sign_bit = 0};
    default:
      return {.mantissa_bits = 0,
              .bias = 127,
              .nan_bits = 0xff,
              .sign_bit = 0,
              .lowest_value = 0x1p-127F};
  }
}

/// How finely a float type divides the numbers.
struct FloatFormat {
  int mantissa_bits;
  double least_normal;
};

/// The dtype must be a float type.
FloatFormat float_format(DType dtype);

/// A complex number as its modulus, which is finite whenever both parts are.
template <class PartDecoder>
struct ModulusDecoder {
  static constexpr int size = 2 * PartDecoder::size;
  PartDecoder part;

  TENSORBLAME_SHARED double operator()(const std::byte* at) const {
    const double re = std::abs(static_cast<double>(part(at)));
    const double im = std::abs(static_cast<double>(part(at + PartDecoder::size)));
    if constexpr (PartDecoder::size < 8) {
      return std::sqrt(re * re + im * im);
    } else {
      constexpr double largest = std::numeric_limits<double>::max();
      const double larger = re > im ? re : im;
      const double scale = larger > 0x1p500 ? 0x1p-600 : larger < 0x1p-500 ? 0x1p600 : 1;
      const double scaled = std::sqrt((re * scale) * (re * scale) + (im * scale) * (im * scale));
      const double modulus = scaled / scale;
      return modulus > largest && scaled <= largest ? largest : modulus;
    }
  }
};

/// Calls `use` with the dtype's decoder, which yields float where that is exact, else double.
template <class Use>
[[gnu::always_inline]] TENSORBLAME_SHARED inline decltype(auto) with_decoder(DType dtype,
                                                                             Use&& use) {
  using enum DType;
  switch (dtype) {
    case float64: return use(PlainDecoder<double, double>{});
    case float32: return use(PlainDecoder<float, float>{});
    case float16: return use(float16_decoder());
    case bfloat16: return use(BFloat16Decoder{});
    case int8: return use(PlainDecoder<std::int8_t, float>{});
    case int16: return use(PlainDecoder<std::int16_t, float>{});
    case int32: return use(PlainDecoder<std::int32_t, double>{});
    case int64: return use(PlainDecoder<std::int64_t, double>{});
    case uint8: return use(PlainDecoder<std::uint8_t, float>{});
    case uint16: return use(PlainDecoder<std::uint16_t, float>{});
    case uint32: return use(PlainDecoder<std::uint32_t, double>{});
    case uint64: return use(PlainDecoder<std::uint64_t, double>{});
    case boolean: return use(BoolDecoder{});
    case complex128: return use(ModulusDecoder<PlainDecoder<double, double>>{});
    case complex64: return use(ModulusDecoder<PlainDecoder<float, float>>{});
    case complex32: return use(ModulusDecoder<MinifloatDecoder<std::uint16_t>>{float16_decoder()});
    case bcomplex32: return use(ModulusDecoder<BFloat16Decoder>{});
    default: return use(float8_decoder(dtype));
  }
}

/// Reverses the byte order of `count` elements in place.
void swap_bytes(std::byte* elements, std::int64_t count, DType dtype);

/// The element of `view` that is stored at `address`.
double read_element(const View& view, const std::byte* address);

}  // namespace tensorblame
