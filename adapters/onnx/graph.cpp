#include "graph.h"

#include "kernels/decode.h"
#include "tensor/words.h"
#include "tensorblame/compare.h"

namespace tensorblame::onnx {
namespace {

Operand whole(const View& view, Buffer& buffer, std::string_view argument) {
  return {.buffer = &buffer,
          .view = view,
          .base = view.bytes(),
          .capacity = view.size() * itemsize(view.dtype),
          .argument = argument};
}

void name_weight(Buffer& buffer, const std::string& name) {
  buffer.name = intern(name);
  buffer.role = Role::weight;
}

}  // namespace

struct Graph::Run {
  const Tensors& values;
  std::map<std::string_view, Buffer> buffers;
};

Graph::Graph(const std::filesystem::path& model) : model_(read_onnx_model(InputFile::open(model))) {
  for (const Item& item : model_.initialisers) {
    if (item.values == nullptr) continue;
    // A copy, since the program may rewrite the file while its session lives.
    const auto entry = weights_.emplace(item.name, Weight{item.values->load().clone()}).first;
    name_weight(entry->second.buffer, item.name);
  }
  model_.initialisers.clear();
}

std::string Graph::exposing_suffix() const { return onnx_outputs_suffix(model_); }

/// It has no buffer if the edge is not a tensor of numbers.
Operand Graph::operand(const std::string& name, Run& run) {
  if (const auto value = run.values.find(name); value != run.values.end()) {
    Buffer& buffer = run.buffers[value->first];
    if (buffer.name == nullptr) buffer.name = intern(name);
    return whole(value->second, buffer, "input");
  }
  const auto weight = weights_.find(name);
  if (weight == weights_.end()) return {};
  Buffer& buffer = weight->second.buffer;
  const View& view = weight->second.values.view();
  if (!buffer.seen && recorder::is_watching())
    recorder::observe(buffer.name, Role::weight, view, {});
  return whole(view, buffer, "input");
}

void Graph::record_node(const OnnxNode& node, Run& run) {
  std::vector<Operand> outputs;
  for (const std::string& name : node.outputs) {
    const Operand output = operand(name, run);
    if (output.buffer == nullptr) {
      recorder::note_unobserved(intern("ONNX values that are not tensors of numbers"), nullptr);
    } else if (node.op == "Constant") {
      return name_weight(*output.buffer, name);
    } else {
      outputs.push_back(output);
      outputs.back().access = Access::written;
    }
  }
  if (outputs.empty()) return;

  Op op{.type = op_type(node.op, node.has_subgraph ? OpHint::opaque : OpHint::none),
        .place = {.node = intern(node.name.empty() ? node.outputs.front() : node.name)},
        .outputs = outputs,
        .start = now()};
  if (node.has_subgraph)
    recorder::note_unobserved(intern("the inside of ONNX " + node.op + " nodes"), nullptr);
  std::vector<Operand> inputs;
  for (const std::string& name : node.inputs) {
    if (is_one_of(node.op, "Shape Size")) break;
    const Operand input = operand(name, run);
    if (input.buffer != nullptr) inputs.push_back(input);
    op.blind |= input.buffer == nullptr && !node.has_subgraph;
  }
  const View& first = outputs[0].view;
  if (node.op == "ConstantOfShape" && first.size() > 0)
    inputs.push_back({.constant = read_element(first, first.bytes()), .argument = "value"});
  op.inputs = inputs;
  recorder::record(op);
}

void Graph::record_result(const std::string& name, const View& result, Run& run) {
  Operand seen = operand(name, run);
  if (seen.buffer == nullptr) return;
  Place place{.node = intern(name)};
  const double rounding = itemsize(result.dtype) < 4 ? 0.1 : 0.01;
  Buffer buffer{.name = place.node};
  if (result.shape != seen.view.shape || compare(seen.view, result).rel_error > rounding) {
    recorder::note_unobserved(intern("how ONNX Runtime's optimised graph came to another " + name +
                                     " than its nodes do one by one"),
                              nullptr);
    Operand output = whole(result, buffer, "result");
    output.access = Access::written;
    Op op{.type = op_type("optimised graph", OpHint::opaque),
          .place = place,
          .inputs = {&seen, 1},
          .outputs = {&output, 1},
          .start = now()};
    recorder::record(op);
    seen = std::move(output);
  }
  recorder::reach(place, seen, Result::host);
}

void Graph::record(const Tensors& values, const Tensors& results) {
  recorder::expect_steps();
  Run run{values};
  for (const OnnxNode& node : model_.nodes) record_node(node, run);
  for (const auto& [name, result] : results) record_result(name, result, run);
  recorder::complete_step();
}

}  // namespace tensorblame::onnx
