#pragma once

#include <array>
#include <string_view>
#include <utility>

#include "tensor/dtype_table.h"

namespace tensorblame {

/// NumPy's type codes, without the byte order.
inline constexpr auto numpy_dtypes = std::to_array<std::pair<DType, std::string_view>>({
    {DType::float64, "f8"},
    {DType::float32, "f4"},
    {DType::float16, "f2"},
    {DType::int8, "i1"},
    {DType::int16, "i2"},
    {DType::int32, "i4"},
    {DType::int64, "i8"},
    {DType::uint8, "u1"},
    {DType::uint16, "u2"},
    {DType::uint32, "u4"},
    {DType::uint64, "u8"},
    {DType::boolean, "b1"},
    {DType::complex128, "c16"},
    {DType::complex64, "c8"},
});

/// Empty for a dtype that NumPy lacks.
constexpr std::string_view numpy_code(DType dtype) {
  return code_of(numpy_dtypes, dtype).value_or("");
}

}  // namespace tensorblame
