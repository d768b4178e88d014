// ggml's block formats. A block holds a scale or two, and a few bits for each weight.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>

namespace tensorblame {

struct QuantisedType {
  int id;  ///< ggml's number for it.
  std::string_view name;
  int weights;  ///< In a block.
  int bytes;
  void (*decode)(const std::uint8_t* block, float* weights);

  /// The relative L2 error that it leaves in normal random numbers, to within a half.
  double epsilon() const { return std::exp2(1 - 8.0 * bytes / weights); }
};

/// Null for an unknown number, and for the types that are plain dtypes.
const QuantisedType* quantised_type(std::uint32_t id);

/// Null for a name that is not a block format's. Letter case does not matter.
const QuantisedType* quantised_type(std::string_view name);

}  // namespace tensorblame
