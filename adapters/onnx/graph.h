#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "formats/onnx.h"
#include "tensorblame/recorder.h"

namespace tensorblame::onnx {

/// Records runs of an ONNX model, given the value of every edge in it.
class Graph {
 public:
  using Tensors = std::map<std::string, View>;

  explicit Graph(const std::filesystem::path& model);

  /// Appended to the model's bytes, this makes every node's outputs the graph's.
  std::string exposing_suffix() const;
  /// One step. `values` has the inputs and the nodes' outputs. `results` is what the program got,
  /// from a session that may have fused nodes.
  void record(const Tensors& values, const Tensors& results);

 private:
  struct Weight {
    Tensor values;
    Buffer buffer;
  };
  struct Run;

  Operand operand(const std::string& name, Run& run);
  void record_node(const OnnxNode& node, Run& run);
  void record_result(const std::string& name, const View& result, Run& run);

  OnnxModel model_;
  std::map<std::string, Weight> weights_;
};

}  // namespace tensorblame::onnx
