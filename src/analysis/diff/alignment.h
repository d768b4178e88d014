// Which element of a candidate stands for which element of a reference.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tensorblame/tensor.h"

namespace tensorblame {

/// A path through part of a dense tensor. Strides count elements.
struct Walk {
  Dims shape;
  Dims strides;
  std::int64_t offset = 0;
  std::int64_t start = 0;   ///< With `length`, the entries of the one axis that is cut.
  std::int64_t length = 0;  ///< 0 if none is.

  static Walk over(const Dims& shape);
  std::int64_t at(std::int64_t position) const;
  bool overlaps(const Walk& other) const;
};

/// A reordering of channels or rows, repeated along the tensor.
struct Order {
  std::vector<std::int32_t> source;  ///< For each of the candidate's, the reference's.
  std::string description;
};

/// The two walks visit matching elements in turn, once `order` is applied to the reference's.
struct Alignment {
  Walk reference;
  Walk candidate;
  Dims shape;  ///< What the matched elements are shown as.
  bool is_transposed = false;
  std::shared_ptr<const Order> order;
  std::int64_t run = 1;  ///< How many adjacent elements move together under `order`.

  static Alignment plain(const Dims& reference, const Dims& candidate);
  std::int64_t size() const { return element_count(shape); }
  std::int64_t reference_at(std::int64_t position) const;

  /// The matched elements of a dense tensor, side by side.
  Tensor of_reference(const Tensor& whole) const;
  Tensor of_candidate(const Tensor& whole) const;
  /// Puts the candidate's elements in their places in a writable, dense reference.
  void put(const Tensor& candidate_whole, const Tensor& reference_whole) const;

  /// Empty for a plain reshape.
  std::string describe() const;
};

Dims squeezed(const Dims& shape);

}  // namespace tensorblame
