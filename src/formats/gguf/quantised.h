// ggml's block formats. A block holds a scale or two, and a few bits for each weight.
#pragma once

#include <cstdint>
#include <string_view>

namespace tensorblame {

struct QuantisedType {
  int id;  ///< ggml's number for it.
  std::string_view name;
  int weights;  ///< In a block.
  int bytes;
  void (*decode)(const std::uint8_t* block, float* weights);
};

/// Null for an unknown number, and for the types that are plain dtypes.
const QuantisedType* quantised_type(std::uint32_t id);

}  // namespace tensorblame
