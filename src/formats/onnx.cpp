// The nodes of an ONNX model, and the tensors in all its graphs and functions.
#include "formats/onnx.h"

#include <map>
#include <set>

#include "formats/packed.h"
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

constexpr int onnx_strings = 8;

const PackedType* packed_type_of(int type) {
  switch (type) {
    case 21: return &packed_uint4;
    case 22: return &packed_int4;
    case 23: return &packed_float4_e2m1;
    case 25: return &packed_uint2;
    case 26: return &packed_int2;
    case 27: return &packed_float6_e2m3;
    case 28: return &packed_float6_e3m2;
    default: return nullptr;
  }
}

// Field numbers, from onnx.proto.
constexpr int model_graph = 7, model_training = 20, model_functions = 25, function_nodes = 7;
constexpr int training_initialization = 1, training_algorithm = 2;
constexpr int graph_nodes = 1, graph_initializer = 5, graph_output = 12,
              graph_sparse_initializer = 15;
constexpr int node_input = 1, node_output = 2, node_name = 3, node_op = 4, value_name = 1;
constexpr int node_attribute = 5, attribute_tensor = 5, attribute_graph = 6, attribute_graphs = 11;
constexpr int attribute_float = 2, attribute_floats = 7, attribute_tensors = 10,
              attribute_sparse = 22, attribute_sparses = 23;
constexpr int tensor_dims = 1, tensor_type = 2, tensor_int32 = 5, tensor_name = 8, tensor_raw = 9,
              tensor_external = 13;

std::vector<std::byte> typed_elements(const Message& tensor, DType dtype) {
  using enum DType;
  const int size = itemsize(dtype);
  if (dtype == float32 || dtype == complex64) return tensor.elements(4, size, true);
  if (dtype == float64 || dtype == complex128) return tensor.elements(10, size, true);
  return tensor.elements(dtype == int64                       ? 7
                         : dtype == uint32 || dtype == uint64 ? 11
                                                              : tensor_int32,
                         size, false);
}

class ModelReader {
 public:
  explicit ModelReader(Input file) : file_(std::move(file)) {
    const Message model(*file_, file_->bytes());
    if (model[model_graph].number == 0) file_->fail("it has no graph, so it is not an ONNX model");
    read_graph(model.child(model_graph), 0);
    for (const Message& function : model.children(model_functions))
      read_nodes(function.children(function_nodes), 0);
    for (const Message& training : model.children(model_training)) {
      for (const int field : {training_initialization, training_algorithm})
        read_graph(training.child(field), 0);
    }
    // Exporters store a mask's -Inf as an initialiser too. No weight is only ever chosen from.
    for (Item& item : initialisers) {
      const auto use = is_computed_with_.find(item.name);
      if (use != is_computed_with_.end() && !use->second && element_count(item.shape) == 1)
        item.role = Role::statistic;
    }
  }

  Items initialisers;
  Items constants;  ///< The tensors of floats in nodes.
  /// Those of integers, which are shapes and axes by the hundred.
  std::int64_t other_constants = 0;

 private:
  void read_graph(const Message& graph, int depth) {
    if (depth > deepest_nesting) file_->fail("its graphs nest more than {} deep", deepest_nesting);
    for (const Message& tensor : graph.children(graph_initializer))
      initialisers.push_back(read_tensor(tensor));
    for (const Message& sparse : graph.children(graph_sparse_initializer))
      initialisers.push_back(read_sparse(sparse));
    read_nodes(graph.children(graph_nodes), depth);
  }

  void read_nodes(const std::vector<Message>& nodes, int depth) {
    for (const Message& node : nodes) {
      const bool only_chooses = is_one_of(node[node_op].text(),
                                          "Where Clip Min Max Pad Expand Cast CastLike Equal Less "
                                          "LessOrEqual Greater GreaterOrEqual");
      for (const Message& input : node.children(node_input))
        is_computed_with_[input.text()] |= !only_chooses;
      for (const Message& attribute : node.children(node_attribute)) {
        read_constants(node, attribute);
        for (const int field : {attribute_graph, attribute_graphs}) {
          for (const Message& inner : attribute.children(field)) read_graph(inner, depth + 1);
        }
      }
    }
  }

  void read_constants(const Message& node, const Message& attribute) {
    const auto add = [&](Item item) {
      if (item.skipped.empty() && !can_be_non_finite(item.dtype)) return void(++other_constants);
      if (constants.size() == most_tensors)
        file_->fail("it has over {} constants, which is the limit", most_tensors);
      item.name = node[node_output].text();
      item.role = Role::statistic;
      constants.push_back(std::move(item));
    };
    for (const int field : {attribute_tensor, attribute_tensors}) {
      for (const Message& tensor : attribute.children(field)) add(read_tensor(tensor));
    }
    for (const int field : {attribute_sparse, attribute_sparses}) {
      for (const Message& sparse : attribute.children(field)) add(read_sparse(sparse));
    }
    if (node[node_op].text() != "Constant") return;  // Other ops' numbers are their settings.
    for (const int field : {attribute_float, attribute_floats}) {
      const std::vector<std::byte> bytes = attribute.elements(field, sizeof(float), true);
      const std::int64_t count = std::ssize(bytes) / itemsize(DType::float32);
      if (count == 0) continue;
      const Dims shape = field == attribute_float ? Dims{} : Dims{count};
      add(item_of("", Tensor::copy_of(View(bytes.data(), DType::float32, shape))));
    }
  }

  /// The file that holds a tensor's bytes and where they start, if they are not in the model's.
  std::optional<std::pair<Input, std::uint64_t>> external_data(const Message& tensor) {
    std::map<std::string_view, std::string_view> entries;
    for (const Message& entry : tensor.children(tensor_external))
      entries[entry[1].text()] = entry[2].text();
    if (!entries.contains("location")) return std::nullopt;
    Input& data = data_files_[entries["location"]];
    if (data == nullptr) data = InputFile::open(file_->sibling(entries["location"]), true);
    const auto offset = entries.contains("offset") ? parse_integer(entries["offset"]) : 0;
    if (!offset) {
      file_->fail("tensor {} has the offset \"{}\"", tensor[tensor_name].text(), entries["offset"]);
    }
    return std::pair(data, *offset);
  }

  void check_size(const std::string& name, const Dims& shape, std::int64_t needed,
                  std::size_t held) const {
    if (std::cmp_equal(needed, held)) return;
    file_->fail("tensor {} has shape {}, which takes {} bytes, and holds {}; the file is corrupt",
                name, format_shape(shape), needed, held);
  }

  Item read_tensor(const Message& tensor) {
    std::string name(tensor[tensor_name].text());
    const auto type = static_cast<int>(tensor[tensor_type].integer);
    if (const PackedType* packed = packed_type_of(type)) return read_packed(tensor, name, *packed);
    const auto dtype = dtype_with(onnx_dtypes, type);
    if (type == onnx_strings) return skipped_item(name, "it holds strings");
    if (!dtype) return unread_tensor(name, fmt::format("ONNX type {} cannot be decoded", type));
    View view = file_->outline(name, *dtype, Dims(tensor.integers(tensor_dims)));
    if (const auto external = external_data(tensor)) {
      const auto& [data, offset] = *external;
      return data->mapped_item(std::move(name), view, data->bytes(), offset);
    }
    const Bytes raw = tensor[tensor_raw].bytes;
    const std::vector<std::byte> typed =
        raw.empty() ? typed_elements(tensor, *dtype) : std::vector<std::byte>();
    check_size(name, view.shape, view.size() * itemsize(*dtype), raw.size() + typed.size());
    if (!raw.empty()) return file_->mapped_item(std::move(name), view, raw);
    view.data = typed.data();
    return item_of(std::move(name), Tensor::copy_of(view));
  }

  Item read_packed(const Message& tensor, const std::string& name, PackedType type) {
    const Dims shape(tensor.integers(tensor_dims));
    const std::int64_t count = file_->outline(name, type.dtype, shape).size();
    if (const auto external = external_data(tensor)) {
      const auto& [data, offset] = *external;
      return packed_item(
          name, type, shape, data,
          data->slice(data->bytes(), offset, type.bytes_for(count), "tensor " + name));
    }
    if (const Bytes raw = tensor[tensor_raw].bytes; !raw.empty()) {
      check_size(name, shape, type.bytes_for(count), raw.size());
      return packed_item(name, type, shape, file_, raw);
    }
    // In the list of integers, a six-bit float has an entry to itself.
    if (type.bits == 6) type.bits = 8;
    const std::vector<std::byte> typed = tensor.elements(tensor_int32, 1, false);
    check_size(name, shape, type.bytes_for(count), typed.size());
    return packed_item(name, type, shape,
                       Tensor::copy_of(View(typed.data(), DType::uint8, {std::ssize(typed)})));
  }

  Item read_sparse(const Message& sparse) {
    Item values = read_tensor(sparse.child(1));
    const Item indices = read_tensor(sparse.child(2));
    if (values.values == nullptr || indices.values == nullptr || indices.shape.size() != 2) {
      return unread_tensor(values.name, "it is sparse, with flat indices");
    }
    const Tensor rows = indices.values->load();
    View columns = rows.view();
    std::swap(columns.shape[0], columns.shape[1]);
    std::swap(columns.strides[0], columns.strides[1]);
    return item_of(values.name,
                   Tensor::coo(columns, values.values->load().view(), Dims(sparse.integers(3))));
  }

  Input file_;
  std::map<std::string_view, bool> is_computed_with_;  ///< For each name that some node reads.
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
  // The reader also refuses graphs that nest too deep.
  OnnxModel model{.initialisers = ModelReader(file).initialisers};
  // An op reads a packed tensor's bits, and not the numbers that we decode them to.
  std::erase_if(model.initialisers, [](const Item& item) { return !item.stored_as.empty(); });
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
  ModelReader reader(file);
  std::ranges::move(reader.initialisers, std::back_inserter(items));
  std::ranges::move(reader.constants, std::back_inserter(items));
  if (reader.other_constants > 0) {
    items.push_back(skipped_item(fmt::format("constants in nodes ({})", reader.other_constants),
                                 "they hold integers"));
  }
}

}  // namespace tensorblame
