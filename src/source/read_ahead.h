#pragma once

#include "source/source.h"

namespace tensorblame {

/// `source.for_each(visit)`, for a visitor that will summarise the `wanted` items. That is done
/// ahead on all cores, a batch of items at a time, since most of a model's tensors are too small to
/// share out.
std::vector<std::string> for_each_summarized(const Source& source,
                                             const std::function<void(Item&)>& visit,
                                             const std::function<bool(const Item&)>& wanted = {});

}  // namespace tensorblame
