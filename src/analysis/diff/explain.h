#pragma once

#include <string>

#include "analysis/diff/masks.h"

namespace tensorblame {

/// The simplest account of how `got` differs from `expected`, such as "scale 1.002" or "shifted by
/// one along axis 0". Both are dense, and have one shape. `mask_tolerance` is that of
/// `without_masks`.
std::string explain(const Tensor& expected, const Tensor& got,
                    double mask_tolerance = any_masks_agree);

/// "scale 1.002", with enough digits to tell it from 1.
std::string scale_text(double scale);

/// The factor that takes `expected` closest to `got`.
double best_scale(const Tensor& expected, const Tensor& got);

}  // namespace tensorblame
