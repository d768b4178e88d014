// Keeps masks from hiding an error.
//
// A mask is a number so low that a softmax gives it no weight. Programs use -Inf, their type's
// lowest number, -1e9 or -1e4, and which one is no fault. But one such element outweighs all the
// others in a norm, so errors are measured on the elements that are not masked.
//
// -Inf and the lowest numbers are masks wherever they are. A milder one could be data, and trained
// models do have a few activations of that size. So it counts only if it lies far below the rest of
// its tensor, and is a round number or fills a flat part of it. Scores may have been added to it.
#pragma once

#include <limits>
#include <utility>

#include "tensorblame/compare.h"
#include "tensorblame/tensor.h"

namespace tensorblame {

/// Nothing above this is a mask. It is -1e4 with room for a score.
inline constexpr double mildest_mask = -9e3;

/// For a run, in which any two masks do the same. In a checkpoint they are numbers like others.
inline constexpr double any_masks_agree = std::numeric_limits<double>::infinity();

/// Whether a number could be a mask, for when the rest of its tensor is not at hand.
bool is_usual_mask(double value);

/// Such a mask leaves a summary's mean and spread with nothing to say of the other elements.
bool has_finite_mask(const Summary& values);
bool has_mask(const Summary& values);

/// Two dense tensors of one size, with zeros where both are masked. Two masks count only if they
/// are within `tolerance` of each other, as a relative error.
std::pair<Tensor, Tensor> without_masks(const Tensor& reference, const Tensor& candidate,
                                        double tolerance = any_masks_agree);

/// `compare`, for what `without_masks` leaves.
Difference compare_unmasked(const Tensor& reference, const Tensor& candidate,
                            double tolerance = any_masks_agree);

}  // namespace tensorblame
