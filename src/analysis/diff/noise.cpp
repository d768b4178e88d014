#include "analysis/diff/noise.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/diff/arrays.h"
#include "kernels/decode.h"
#include "kernels/quantised.h"
#include "tensor/words.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

constexpr std::int64_t whole_tensor = std::numeric_limits<std::int32_t>::max();

void add_blocks(Precision& precision, const QuantisedType& type) {
  precision.weights = std::max(precision.weights, type.epsilon());
  precision.block = std::max<std::int64_t>(precision.block, type.weights);
}

float random_sign(std::uint64_t seed, std::size_t index, std::uint64_t& bits) {
  if (index % 64 == 0) bits = signs_of_run((seed << 32) + index / 64);
  return (bits >> index % 64 & 1) != 0 ? 1.0F : -1.0F;
}

template <class Number>
void perturb(std::span<Number> values, double epsilon, std::uint64_t seed) {
  std::uint64_t bits = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto change = static_cast<Number>(epsilon) * random_sign(seed, i, bits);
    const bool is_whole = !(std::abs(values[i]) < 1e9F) ||
                          static_cast<Number>(static_cast<std::int32_t>(values[i])) == values[i];
    if (!is_whole) values[i] += values[i] * change;
  }
}

}  // namespace

double epsilon_of(DType dtype) {
  if (is_complex(dtype)) return epsilon_of(complex_part(dtype));
  if (!is_float(dtype)) return 0;
  if (itemsize(dtype) >= 4) return dtype == DType::float32 ? 3e-6 : 1e-14;
  return std::ldexp(1.0, -float_format(dtype).mantissa_bits - 1);
}

double epsilon_of_pair(const Item& a, const Item& b, double stated) {
  return std::max(std::hypot(epsilon_of(a), epsilon_of(b)), stated);
}

double epsilon_of(const Item& item) {
  const QuantisedType* type = item.stored_as.empty() ? nullptr : quantised_type(item.stored_as);
  return type != nullptr ? type->epsilon() : epsilon_of(item.dtype);
}

Precision Precision::named(std::string_view type) {
  Precision precision;
  if (const QuantisedType* blocks = quantised_type(type)) {
    add_blocks(precision, *blocks);
    precision.epsilon = epsilon_of(DType::float16);
  } else if (const auto dtype = parse_dtype(type); dtype && is_float(*dtype)) {
    precision.epsilon = precision.weights = epsilon_of(*dtype);
  } else if (!type.empty()) {
    throw Error(fmt::format("\"{}\" is not a precision such as f16, bf16 or q8_0", type));
  }
  return precision;
}

void Precision::add(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  epsilon = std::max({epsilon, epsilon_of(node.item.dtype),
                      node.item.call != nullptr ? node.item.call->epsilon : 0});
  for (const NodeId input : node.inputs) {
    const Item& item = graph[input].item;
    if (!item.stored_as.empty()) {
      add_blocks(*this, *quantised_type(item.stored_as));
    } else if ((item.dtype == DType::int8 || item.dtype == DType::uint8) &&
               graph[input].size >= 256 && !node.moves) {
      // Integer products have one scale for a whole tensor, or else pack two weights in a byte.
      block = whole_tensor;
      if (node.stem.ends_with("nbits"))
        weights = std::max(weights, quantised_type("q4_0")->epsilon());
    } else {
      epsilon = std::max(epsilon, epsilon_of(item.dtype));
      if (graph[input].is_weight) weights = std::max(weights, epsilon_of(item.dtype));
      if (item.call != nullptr && graph[input].moves)
        epsilon = std::max(epsilon, item.call->epsilon);
    }
  }
}

double Precision::overall() const {
  return std::max({epsilon, weights, block == 0 ? 0 : block == whole_tensor ? 0.03 : 0.008});
}

Tensor perturbed(const Tensor& tensor, double epsilon, std::uint64_t seed) {
  if (tensor.dtype() != DType::float32 && tensor.dtype() != DType::float64) return tensor;
  Tensor copy = tensor.clone();
  tensor.dtype() == DType::float32 ? perturb(elements<float>(copy), epsilon, seed)
                                   : perturb(elements<double>(copy), epsilon, seed);
  return copy;
}

Tensor perturbed_in_blocks(const Tensor& tensor, std::int64_t block, std::uint64_t seed) {
  if (tensor.dtype() != DType::float32) return tensor;
  Tensor copy = tensor.clone();
  const std::span<float> values = elements<float>(copy);
  std::uint64_t bits = 0;
  for (std::size_t first = 0; first < values.size(); first += block) {
    const std::size_t end = std::min<std::size_t>(first + block, values.size());
    float largest = 0;
    for (std::size_t i = first; i < end; ++i) largest = std::max(largest, std::abs(values[i]));
    const float error = largest / 127 / std::sqrt(12.0F);
    for (std::size_t i = first; i < end; ++i) values[i] += error * random_sign(seed, i, bits);
  }
  return copy;
}

}  // namespace tensorblame
