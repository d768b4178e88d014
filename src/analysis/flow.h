// How gradients and updates are spread over a model's layers, step by step.
#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "source/source.h"

namespace tensorblame {

struct FlowPoint {
  double gradient_norm =
      Summary::none;  ///< NaN if there was no gradient, and Inf if it was not finite.
  double update_ratio =
      Summary::none;  ///< Of the update that this step's gradient led to. Inf likewise.
};

/// The parameters whose names differ only after the last dot.
struct LayerFlow {
  std::string layer;
  std::int64_t rank = -1;
  std::vector<std::pair<std::int64_t, FlowPoint>> steps;  ///< In order.
};

/// An op's module, or else its line. For a parameter or its gradient, the module that holds it.
std::string layer_of(const Item& item);

class FlowBuilder {
 public:
  void add(Item& item);
  /// By rank, and then in the optimizer's order.
  std::vector<LayerFlow> finish();

 private:
  /// What is remembered of one parameter or gradient on one rank.
  struct Known {
    std::size_t layer = 0;
    double abs_mean = Summary::none;
  };
  /// The sums over a layer's parameters for its latest update.
  struct Update {
    std::int64_t step = -1;
    double change = 0;
    double magnitude = 0;
  };

  Known& known(const Item& item);

  std::vector<LayerFlow> layers_;
  std::vector<Update> updates_;
  std::vector<std::map<std::int64_t, FlowPoint>> points_;  ///< Of each layer, by step.
  std::map<std::pair<std::int64_t, std::string>, std::size_t> layer_numbers_;
  std::map<std::int64_t, std::unordered_map<std::string, Known>> tensors_;
  std::map<std::string, std::size_t> order_;
};

std::vector<LayerFlow> gradient_flow(const Source& source);

}  // namespace tensorblame
