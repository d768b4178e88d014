#pragma once

#include <optional>
#include <string_view>

#include "tensorblame/view.h"

namespace tensorblame {

/// Applies a NumPy type string such as "<f4" to a view. False if it does not mean a number we read.
bool apply_numpy_type(std::string_view type, View& view);

/// Turns a dense view's strides into column-major ones.
void make_fortran_order(View& view);

}  // namespace tensorblame
