#pragma once

#include <optional>

#include "tensorblame/event.h"

namespace tensorblame {

/// The elements of input `input` that one output element was computed from, as an index with -1 on
/// each axis that is read whole. Empty if that input played no part.
std::optional<Dims> footprint(const Op& op, std::size_t input, const View& output,
                              const Dims& element);

/// The part of a view that a footprint picks out.
View select(const View& view, const Dims& footprint);

}  // namespace tensorblame
