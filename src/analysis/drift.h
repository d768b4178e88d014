#pragma once

#include <vector>

#include "source/trace.h"

namespace tensorblame {

/// A hit for each parameter at the first kept step where its replicas' statistics differ. Replicas
/// are what the framework declared so, and what has stayed equal across ranks through several
/// updates.
std::vector<Hit> find_drift(const Trace& trace);

}  // namespace tensorblame
