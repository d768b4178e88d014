#pragma once

#include "source/source.h"

namespace tensorblame::cli {

/// The same source. If stderr is a terminal, a slow pass over it shows a progress bar there.
std::unique_ptr<Source> with_progress(std::unique_ptr<Source> source);

void clear_progress();

}  // namespace tensorblame::cli
