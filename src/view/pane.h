// A close look at one tensor's values.
#pragma once

#include "tensorblame/tensor.h"
#include "view/query.h"

namespace tensorblame::view {

/// Counts of the values by power of two, from a sample if there are very many.
void write_histogram(JsonWriter& json, const Tensor& values);

/// The smallest subnormal, smallest normal and largest value of a float type, and of float16 beside
/// a wider one.
void write_limits(JsonWriter& json, DType dtype);

/// The plane of the query's `axes` at its index `at`, within its `window` of rows and columns.
/// Where elements share a cell it shows a bad one, or else the largest. All the tensors have one
/// shape.
void write_slices(JsonWriter& json, std::span<const Tensor> tensors, const Query& query);

/// `candidate - reference`, with 0 where both hold the same NaN or Inf.
Tensor residual_of(const Tensor& reference, const Tensor& candidate);

}  // namespace tensorblame::view
