// Numbers of fewer than 8 bits. They lie end to end, from the lowest bit of each byte up.
#pragma once

#include "formats/input.h"

namespace tensorblame {

struct PackedType {
  std::string_view name;
  int bits;     ///< From the start of one element to that of the next.
  DType dtype;  ///< What it is decoded to: float32, int8 or uint8.
  int exponent_bits = 0;
  int mantissa_bits = 0;

  std::int64_t bytes_for(std::int64_t count) const {
    return count / 8 * bits + (count % 8 * bits + 7) / 8;
  }
};

// The floats are those of the OCP's microscaling formats, which have neither Inf nor NaN.
inline constexpr PackedType packed_float4_e2m1{"float4_e2m1fn", 4, DType::float32, 2, 1};
inline constexpr PackedType packed_float6_e2m3{"float6_e2m3fn", 6, DType::float32, 2, 3};
inline constexpr PackedType packed_float6_e3m2{"float6_e3m2fn", 6, DType::float32, 3, 2};
inline constexpr PackedType packed_int2{"int2", 2, DType::int8};
inline constexpr PackedType packed_int4{"int4", 4, DType::int8};
inline constexpr PackedType packed_uint2{"uint2", 2, DType::uint8};
inline constexpr PackedType packed_uint4{"uint4", 4, DType::uint8};

/// `bytes` lie in `file`, and are as many as the shape takes.
Item packed_item(std::string name, const PackedType& type, const Dims& shape, const Input& file,
                 Bytes bytes);

/// The same for a tensor of bytes, which may have any strides.
Item packed_item(std::string name, const PackedType& type, const Dims& shape, const Tensor& bytes);

}  // namespace tensorblame
