#pragma once

#include "tensor/dtype_table.h"

namespace tensorblame {

/// The numbers of TensorFlow's DataType enum.
inline constexpr auto tensorflow_dtypes = std::to_array<std::pair<DType, int>>({
    {DType::float32, 1},
    {DType::float64, 2},
    {DType::int32, 3},
    {DType::uint8, 4},
    {DType::int16, 5},
    {DType::int8, 6},
    {DType::complex64, 8},
    {DType::int64, 9},
    {DType::boolean, 10},
    {DType::bfloat16, 14},
    {DType::uint16, 17},
    {DType::complex128, 18},
    {DType::float16, 19},
    {DType::uint32, 22},
    {DType::uint64, 23},
    {DType::float8_e5m2, 24},
    {DType::float8_e4m3fn, 25},
    {DType::float8_e4m3fnuz, 26},
    {DType::float8_e4m3b11fnuz, 27},
    {DType::float8_e5m2fnuz, 28},
});

/// 0, which is DT_INVALID, for a dtype that TensorFlow lacks.
constexpr int to_tensorflow(DType dtype) { return code_of(tensorflow_dtypes, dtype).value_or(0); }

}  // namespace tensorblame
