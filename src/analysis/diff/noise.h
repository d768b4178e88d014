// How much error rounding accounts for.
#pragma once

#include "analysis/diff/graph.h"

namespace tensorblame {

/// An error is a finding when it is this many times what rounding is expected to give.
inline constexpr double margin = 3;

/// The relative error of one rounding to a dtype, or 0 for an integer. For float32 and float64 it
/// allows for the order of a long sum too.
double epsilon_of(DType dtype);
/// The same for how an item is stored, which may be quantised.
double epsilon_of(const Item& item);
/// How far two stored forms of one tensor may lie apart. `stated` is what the user says of the
/// weights.
double epsilon_of_pair(const Item& a, const Item& b, double stated);

/// The roundings in a stretch of a graph.
struct Precision {
  double epsilon = 0;  ///< Of each value that is computed.
  double weights = 0;  ///< Of a weight whose own values are not to be had.
  /// A product with quantised weights rounds its other factor to 8 bits, in blocks of this many
  /// elements. 0 if there is none.
  std::int64_t block = 0;

  /// From a name such as "bf16" or "q8_0". Throws at any other. The empty name adds nothing.
  static Precision named(std::string_view type);
  /// Adds the roundings of a node's op, of its output and of its inputs.
  void add(const Graph& graph, NodeId id);
  /// All of it as one relative error.
  double overall() const;
};

/// A copy of a dense tensor with each element off by `epsilon` of itself, up or down at random.
/// Whole numbers stay, since they are positions and masks more often than results.
Tensor perturbed(const Tensor& tensor, double epsilon, std::uint64_t seed);
/// A copy of a dense float32 tensor with the noise of rounding each block of it to 8 bits.
Tensor perturbed_in_blocks(const Tensor& tensor, std::int64_t block, std::uint64_t seed);

}  // namespace tensorblame
