#pragma once

#include "formats/input.h"

namespace tensorblame {

struct OnnxNode {
  std::string name;
  std::string op;
  std::vector<std::string> inputs;  ///< With those that its subgraphs read.
  std::vector<std::string> outputs;
  bool has_subgraph = false;
};

struct OnnxModel {
  std::vector<OnnxNode> nodes;  ///< Of the main graph, each after those that it reads.
  std::vector<std::string> outputs;
  std::vector<Item> initialisers;
};

OnnxModel read_onnx_model(const Input& file);

/// Protobuf merges messages that are laid end to end. After the model's bytes, these add every
/// node's outputs to the graph's.
std::string onnx_outputs_suffix(const OnnxModel& model);

}  // namespace tensorblame
