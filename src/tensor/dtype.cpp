#include "tensorblame/dtype.h"

#include <algorithm>
#include <array>
#include <limits>

namespace tensorblame {
namespace {

struct Facts {
  std::string_view name;
  double largest;
};

template <class T>
constexpr auto largest = static_cast<double>(std::numeric_limits<T>::max());
constexpr double largest_bfloat16 = 0x1.fep127;

constexpr std::array<Facts, dtype_count> facts{{
    {"float64", largest<double>},
    {"float32", largest<float>},
    {"float16", 65504},
    {"bfloat16", largest_bfloat16},
    {"float8_e3m4", 15.5},
    {"float8_e4m3", 240},
    {"float8_e4m3b11fnuz", 30},
    {"float8_e4m3fn", 448},
    {"float8_e4m3fnuz", 240},
    {"float8_e5m2", 57344},
    {"float8_e5m2fnuz", 57344},
    {"float8_e5m3fnu", 114688},
    {"float8_e8m0fnu", 0x1p127},
    {"int8", largest<std::int8_t>},
    {"int16", largest<std::int16_t>},
    {"int32", largest<std::int32_t>},
    {"int64", largest<std::int64_t>},
    {"uint8", largest<std::uint8_t>},
    {"uint16", largest<std::uint16_t>},
    {"uint32", largest<std::uint32_t>},
    {"uint64", largest<std::uint64_t>},
    {"bool", 1},
    {"complex128", largest<double>},
    {"complex64", largest<float>},
    {"complex32", 65504},
    {"bcomplex32", largest_bfloat16},
}};

}  // namespace

std::string_view name(DType dtype) { return facts.at(static_cast<std::size_t>(dtype)).name; }

std::optional<DType> dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(facts, name, &Facts::name);
  if (found == facts.end()) return std::nullopt;
  return static_cast<DType>(found - facts.begin());
}

double largest_finite(DType dtype) { return facts.at(static_cast<std::size_t>(dtype)).largest; }

}  // namespace tensorblame
