#pragma once

#include <complex>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

namespace tensorblame {

/// Element types. Traces store these numbers, so new types go at the end.
enum class DType : std::uint8_t {
  float64,
  float32,
  float16,
  bfloat16,
  float8_e3m4,
  float8_e4m3,
  float8_e4m3b11fnuz,
  float8_e4m3fn,
  float8_e4m3fnuz,
  float8_e5m2,
  float8_e5m2fnuz,
  float8_e5m3fnu,
  float8_e8m0fnu,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  boolean,
  complex128,
  complex64,
  complex32,
  bcomplex32,
};

inline constexpr int dtype_count = static_cast<int>(DType::bcomplex32) + 1;

/// Bytes per element.
constexpr int itemsize(DType dtype) {
  using enum DType;
  switch (dtype) {
    case complex128: return 16;
    case float64:
    case int64:
    case uint64:
    case complex64: return 8;
    case float32:
    case int32:
    case uint32:
    case complex32:
    case bcomplex32: return 4;
    case float16:
    case bfloat16:
    case int16:
    case uint16: return 2;
    default: return 1;
  }
}

constexpr bool is_float(DType dtype) { return dtype <= DType::float8_e8m0fnu; }
constexpr bool is_complex(DType dtype) { return dtype >= DType::complex128; }
constexpr bool can_be_non_finite(DType dtype) { return is_float(dtype) || is_complex(dtype); }

/// The type of each half of a complex element.
constexpr DType complex_part(DType dtype) {
  return static_cast<DType>(static_cast<int>(dtype) - static_cast<int>(DType::complex128));
}

/// The name that NumPy and PyTorch use, such as "bfloat16".
std::string_view name(DType dtype);
std::optional<DType> dtype_named(std::string_view name);

/// The largest finite value; for a complex type, that of one part.
double largest_finite(DType dtype);

/// The dtype of a C++ arithmetic or std::complex type.
template <class T>
constexpr DType dtype_of() {
  using enum DType;
  if constexpr (std::is_same_v<T, bool>) {
    return boolean;
  } else if constexpr (std::is_integral_v<T>) {
    constexpr int width = sizeof(T) == 1 ? 0 : sizeof(T) == 2 ? 1 : sizeof(T) == 4 ? 2 : 3;
    return static_cast<DType>(static_cast<int>(std::is_signed_v<T> ? int8 : uint8) + width);
  } else if constexpr (std::is_same_v<T, float>) {
    return float32;
  } else if constexpr (std::is_same_v<T, double>) {
    return float64;
  } else if constexpr (std::is_same_v<T, std::complex<float>>) {
    return complex64;
  } else {
    static_assert(std::is_same_v<T, std::complex<double>>, "name the DType of this element type");
    return complex128;
  }
}

}  // namespace tensorblame
