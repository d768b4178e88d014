// How gradients and updates are spread over a model's layers, step by step.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "source/source.h"

namespace tensorblame {

struct FlowPoint {
  double gradient_norm =
      Summary::none;  ///< NaN if there was no gradient, and Inf if it was not finite.
  double update_ratio = Summary::none;  ///< Of the update that this step's gradient led to.
};

/// The parameters whose names differ only after the last dot.
struct LayerFlow {
  std::string layer;
  std::int64_t rank = -1;
  std::map<std::int64_t, FlowPoint> steps;
};

/// In the model's own order.
std::vector<LayerFlow> gradient_flow(const Source& source);

}  // namespace tensorblame
