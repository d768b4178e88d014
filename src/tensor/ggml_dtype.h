#pragma once

#include <cstdint>

#include "tensor/dtype_table.h"

namespace tensorblame {

/// ggml's numbers for the types that are not quantised. GGUF files store them, so they never
/// change.
inline constexpr auto ggml_dtypes = std::to_array<std::pair<DType, std::uint32_t>>({
    {DType::float32, 0},
    {DType::float16, 1},
    {DType::int8, 24},
    {DType::int16, 25},
    {DType::int32, 26},
    {DType::int64, 27},
    {DType::float64, 28},
    {DType::bfloat16, 30},
});

}  // namespace tensorblame
