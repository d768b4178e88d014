#include "formats/packed.h"

#include "formats/computed_values.h"
#include "kernels/decode.h"
#include "kernels/layout.h"

namespace tensorblame {
namespace {

/// The value of each pattern of bits.
template <class Number>
using Table = std::array<Number, 256>;

template <class Number>
Table<Number> table_of(const PackedType& type) {
  Table<Number> table{};
  for (int code = 0; code < 1 << type.bits; ++code) {
    if constexpr (std::is_floating_point_v<Number>) {
      const int sign_bit = 1 << (type.exponent_bits + type.mantissa_bits);
      const MinifloatDecoder<std::uint8_t> decode{.mantissa_bits = type.mantissa_bits,
                                                  .bias = (1 << (type.exponent_bits - 1)) - 1,
                                                  .sign_bit = sign_bit};
      const auto bits = static_cast<std::byte>(code % (2 * sign_bit));
      table.at(code) = decode(&bits);
    } else {
      const bool is_negative = type.dtype == DType::int8 && code >= 1 << (type.bits - 1);
      table.at(code) = static_cast<Number>(is_negative ? code - (1 << type.bits) : code);
    }
  }
  return table;
}

/// Eight elements take `bits` whole bytes, so they are decoded in groups of that many.
template <class Number>
void unpack(const View& bytes, int bits, const Table<Number>& table, std::int64_t first,
            std::int64_t count, Number* target) {
  constexpr std::int64_t group = 8;
  constexpr std::int64_t groups_at_once = 512;
  const Layout layout(bytes, Layout::Order::row_major);
  const std::uint64_t mask = (1U << bits) - 1;
  std::array<std::byte, (groups_at_once + 1) * sizeof(std::uint64_t)> stored{};
  std::array<Number, groups_at_once * group> numbers;
  while (count > 0) {
    const std::int64_t skipped = first % group;
    const std::int64_t length = std::min(count, std::ssize(numbers) - skipped);
    const std::int64_t groups = (skipped + length + group - 1) / group;
    const std::int64_t start = first / group * bits;
    layout.gather(start, std::min(groups * bits, layout.size() - start), stored.data());
    for (std::int64_t i = 0; i < groups; ++i) {
      auto codes = load_unaligned<std::uint64_t>(&stored[i * bits]);
#pragma GCC unroll 8
      for (std::int64_t j = 0; j < group; ++j, codes >>= bits)
        numbers[i * group + j] = table[codes & mask];
    }
    target = std::copy_n(numbers.begin() + skipped, length, target);
    first += length;
    count -= length;
  }
}

template <class Number>
Fill unpacker(const PackedType& type, const Tensor& bytes) {
  return [bytes, bits = type.bits, table = table_of<Number>(type)](
             std::int64_t first, std::int64_t count, std::byte* target) {
    unpack(bytes.view(), bits, table, first, count, reinterpret_cast<Number*>(target));
  };
}

Item make_item(std::string name, const PackedType& type, const Dims& shape, const Tensor& bytes,
               std::function<void()> after_pass) {
  Fill fill =
      is_float(type.dtype) ? unpacker<float>(type, bytes) : unpacker<std::uint8_t>(type, bytes);
  return {.name = std::move(name),
          .dtype = type.dtype,
          .stored_as = std::string(type.name),
          .shape = shape,
          .values = computed_values(type.dtype, shape, std::move(fill), std::move(after_pass))};
}

}  // namespace

Item packed_item(std::string name, const PackedType& type, const Dims& shape, const Input& file,
                 Bytes bytes) {
  const View view(bytes.data(), DType::uint8, {std::ssize(bytes)});
  return make_item(std::move(name), type, shape, Tensor::borrow(view, file),
                   [file, bytes] { file->release(bytes); });
}

Item packed_item(std::string name, const PackedType& type, const Dims& shape, const Tensor& bytes) {
  return make_item(std::move(name), type, shape, bytes, {});
}

}  // namespace tensorblame
