#pragma once

#include "tensorblame/summary.h"

namespace tensorblame {

/// `summarize`, without the search for the first bad element: `first_bad` is only a position at
/// or before it.
Summary summarize_unlocated(const View& view, Threads threads = {.count = 1});

}  // namespace tensorblame
