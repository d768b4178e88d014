// The initialisers of an ONNX model, in its main graph and in any subgraph.
#include <map>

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
constexpr int graph_node = 1, graph_initializer = 5, graph_sparse_initializer = 15;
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
    for (const Message& node : graph.children(graph_node)) {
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

}  // namespace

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
