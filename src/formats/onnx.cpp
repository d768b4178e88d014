// The nodes of an ONNX model, and its initialisers in the main graph and in any subgraph.
#include "formats/onnx.h"

#include <map>
#include <set>

#include "formats/protobuf.h"
#include "formats/readers.h"
#include "tensor/dtype_table.h"
#include "tensor/words.h"

namespace tensorblame {
namespace {

constexpr auto onnx_dtypes = std::to_array<std::pair<DType, int>>({
    {DType::float32, 1},
    {DType::uint8, 2},
    {DType::int8, 3},
    {DType::uint16, 4},
    {DType::int16, 5},
    {DType::int32, 6},
    {DType::int64, 7},
    {DType::boolean, 9},
    {DType::float16, 10},
    {DType::float64, 11},
    {DType::uint32, 12},
    {DType::uint64, 13},
    {DType::complex64, 14},
    {DType::complex128, 15},
    {DType::bfloat16, 16},
    {DType::float8_e4m3fn, 17},
    {DType::float8_e4m3fnuz, 18},
    {DType::float8_e5m2, 19},
    {DType::float8_e5m2fnuz, 20},
    {DType::float8_e8m0fnu, 24},
});

// Field numbers, from onnx.proto.
constexpr int model_graph = 7;
constexpr int graph_nodes = 1, graph_initializer = 5, graph_output = 12,
              graph_sparse_initializer = 15;
constexpr int node_input = 1, node_output = 2, node_name = 3, node_op = 4, value_name = 1;
constexpr int node_attribute = 5, attribute_tensor = 5, attribute_graph = 6, attribute_graphs = 11;
constexpr int tensor_dims = 1, tensor_type = 2, tensor_name = 8, tensor_raw = 9,
              tensor_external = 13;

std::vector<std::byte> typed_elements(const Message& tensor, DType dtype) {
  using enum DType;
  const int size = itemsize(dtype);
  if (dtype == float32 || dtype == complex64) return tensor.elements(4, size, true);
  if (dtype == float64 || dtype == complex128) return tensor.elements(10, size, true);
  return tensor.elements(dtype == int64                       ? 7
                         : dtype == uint32 || dtype == uint64 ? 11
                                                              : 5,
                         size, false);
}

class ModelReader {
 public:
  ModelReader(const InputFile& file, Items& items) : file_(file), items_(items) {}

  void read_graph(const Message& graph, int depth) {
    if (depth > deepest_nesting) file_.fail("its graphs nest more than {} deep", deepest_nesting);
    for (const Message& tensor : graph.children(graph_initializer))
      items_.push_back(read_tensor(tensor));
    for (const Message& sparse : graph.children(graph_sparse_initializer))
      items_.push_back(read_sparse(sparse));
    for (const Message& node : graph.children(graph_nodes)) {
      for (const Message& attribute : node.children(node_attribute)) {
        constants_ += attribute[attribute_tensor].number != 0 ? 1 : 0;
        for (const int field : {attribute_graph, attribute_graphs}) {
          for (const Message& inner : attribute.children(field)) read_graph(inner, depth + 1);
        }
      }
    }
  }

  std::int64_t constants() const { return constants_; }

 private:
  Item read_tensor(const Message& tensor) {
    std::string name(tensor[tensor_name].text());
    const auto type = static_cast<int>(tensor[tensor_type].integer);
    const auto dtype = dtype_with(onnx_dtypes, type);
    if (!dtype)
      return skipped_item(name, type == 8 ? "it holds strings"
                                          : fmt::format("ONNX type {} cannot be decoded", type));
    View view = file_.outline(name, *dtype, Dims(tensor.integers(tensor_dims)));
    std::map<std::string_view, std::string_view> external;
    for (const Message& entry : tensor.children(tensor_external))
      external[entry[1].text()] = entry[2].text();
    if (external.contains("location")) {
      Input& data = data_files_[external["location"]];
      if (data == nullptr) data = InputFile::open(file_.sibling(external["location"]), true);
      const auto offset = external.contains("offset") ? parse_integer(external["offset"]) : 0;
      if (!offset) file_.fail("tensor {} has the offset \"{}\"", name, external["offset"]);
      return data->mapped_item(std::move(name), view, data->bytes(), *offset);
    }
    const Bytes raw = tensor[tensor_raw].bytes;
    const std::vector<std::byte> typed =
        raw.empty() ? typed_elements(tensor, *dtype) : std::vector<std::byte>();
    if (std::cmp_not_equal(raw.size() + typed.size(), view.size() * itemsize(*dtype))) {
      file_.fail("tensor {} has shape {}, which takes {} bytes, and holds {}; the file is corrupt",
                 name, format_shape(view.shape), view.size() * itemsize(*dtype),
                 raw.size() + typed.size());
    }
    if (!raw.empty()) return file_.mapped_item(std::move(name), view, raw);
    view.data = typed.data();
    return item_of(std::move(name), Tensor::copy_of(view));
  }

  Item read_sparse(const Message& sparse) {
    Item values = read_tensor(sparse.child(1));
    const Item indices = read_tensor(sparse.child(2));
    if (values.values == nullptr || indices.values == nullptr || indices.shape.size() != 2) {
      return skipped_item(values.name, "it is sparse, with flat indices");
    }
    const Tensor rows = indices.values->load();
    View columns = rows.view();
    std::swap(columns.shape[0], columns.shape[1]);
    std::swap(columns.strides[0], columns.strides[1]);
    return item_of(values.name,
                   Tensor::coo(columns, values.values->load().view(), Dims(sparse.integers(3))));
  }

  const InputFile& file_;
  Items& items_;
  std::int64_t constants_ = 0;
  std::map<std::string_view, Input> data_files_;
};

void add_names(const Message& node, int field, std::vector<std::string>& names) {
  for (const Message& name : node.children(field)) {
    if (!name.text().empty()) names.emplace_back(name.text());
  }
}

void add_inputs(const Message& from, OnnxNode& node) {
  add_names(from, node_input, node.inputs);
  for (const Message& attribute : from.children(node_attribute)) {
    for (const Message& graph : attribute.children(attribute_graph)) {
      node.has_subgraph = true;
      for (const Message& inner : graph.children(graph_nodes)) add_inputs(inner, node);
    }
  }
}

/// The format asks for this order, but ONNX Runtime and its own tools do not keep to it.
std::vector<OnnxNode> in_order_of_use(std::vector<OnnxNode> nodes) {
  std::map<std::string, std::size_t> writers;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& output : nodes[i].outputs) writers[output] = i;
  }
  std::vector<std::size_t> waiting_for(nodes.size());
  std::vector<std::vector<std::size_t>> readers(nodes.size());
  std::set<std::size_t> ready;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& input : nodes[i].inputs) {
      if (!writers.contains(input)) continue;
      readers[writers[input]].push_back(i);
      ++waiting_for[i];
    }
    if (waiting_for[i] == 0) ready.insert(i);
  }
  std::vector<OnnxNode> ordered;
  while (!ready.empty()) {
    const std::size_t next = ready.extract(ready.begin()).value();
    ordered.push_back(std::move(nodes[next]));
    for (const std::size_t reader : readers[next]) {
      if (--waiting_for[reader] == 0) ready.insert(reader);
    }
  }
  return ordered;
}

}  // namespace

OnnxModel read_onnx_model(const Input& file) {
  OnnxModel model;
  read_onnx(file, model.initialisers);  // It also refuses graphs that nest too deep.
  const Message graph = Message(*file, file->bytes()).child(model_graph);
  for (const Message& message : graph.children(graph_nodes)) {
    OnnxNode& node = model.nodes.emplace_back(
        OnnxNode{std::string(message[node_name].text()), std::string(message[node_op].text())});
    add_inputs(message, node);
    add_names(message, node_output, node.outputs);
  }
  model.nodes = in_order_of_use(std::move(model.nodes));
  for (const Message& output : graph.children(graph_output))
    model.outputs.emplace_back(output[value_name].text());
  return model;
}

std::string onnx_outputs_suffix(const OnnxModel& model) {
  std::set<std::string_view> listed(model.outputs.begin(), model.outputs.end());
  MessageWriter graph;
  for (const OnnxNode& node : model.nodes) {
    for (const std::string& output : node.outputs) {
      if (listed.insert(output).second)
        graph.child(graph_output, MessageWriter().text(value_name, output));
    }
  }
  return MessageWriter().child(model_graph, graph).bytes();
}

void read_onnx(const Input& file, Items& items) {
  const Message model(*file, file->bytes());
  if (model[model_graph].number == 0) file->fail("it has no graph, so it is not an ONNX model");
  ModelReader reader(*file, items);
  reader.read_graph(model.child(model_graph), 0);
  if (reader.constants() > 0) {
    items.push_back(skipped_item(fmt::format("constants in nodes ({})", reader.constants()),
                                 "only initialisers are read"));
  }
}

}  // namespace tensorblame
