#include "operands.h"

#include <cstring>
#include <mutex>
#include <unordered_map>

#include "kernels/convert.h"
#include "kernels/decode.h"
#include "kernels/quantised.h"
#include "tensor/ggml_dtype.h"
#include "tensorblame/fork_safe_mutex.h"

namespace tensorblame::ggml {
namespace {

/// Slowest axis first, without the leading axes of extent 1.
void set_shape(View& view, const std::array<std::int64_t, 4>& extents,
               const std::array<std::int64_t, 4>& strides) {
  std::size_t rank = extents.size();
  while (rank > 1 && extents[rank - 1] == 1) --rank;
  view.shape.resize(rank);
  view.strides.resize(rank);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    view.shape[axis] = extents[rank - 1 - axis];
    view.strides[axis] = strides[rank - 1 - axis];
  }
}

/// The operand keeps its offset in its buffer, by which the recorder follows bad values.
void point_at_backup(Operand& operand) {
  const std::int64_t offset = operand.view.bytes() - operand.base;
  operand.view.data = operand.backup.data();
  operand.base = operand.backup.data() - offset;
}

}  // namespace

std::shared_ptr<Storage> storage_of(const Library& library, const Node& owner, std::uint64_t graph,
                                    bool afresh) {
  // Frees are not seen. Most programs build each graph in the same memory, and the rest start over.
  constexpr std::size_t most_storages = 1 << 18;
  static auto* const storages = new std::unordered_map<void*, std::shared_ptr<Storage>>;
  const bool is_leaf = owner.op == "NONE";
  const std::scoped_lock lock(fork_safe_mutex<Storage>());
  if (storages->size() > most_storages) storages->clear();
  std::shared_ptr<Storage>& storage = (*storages)[owner.address];
  if (storage == nullptr || storage->data != owner.data || storage->is_leaf != is_leaf ||
      std::strncmp(storage->spelling.data(), owner.name, storage->spelling.size()) != 0) {
    storage = std::make_shared<Storage>(Storage{.data = owner.data, .is_leaf = is_leaf});
    std::string_view(owner.name).copy(storage->spelling.data(), storage->spelling.size());
    storage->name = *owner.name != '\0' ? intern(owner.name) : nullptr;
    afresh = true;
  }
  // The program fills its inputs between evaluations.
  if (afresh ||
      (storage->buffer.role != Role::weight && !storage->is_written && storage->graph != graph)) {
    const bool is_weight =
        is_leaf && (library.usage(owner) == Usage::weights || !library.is_readable(owner));
    // A weight is read only if it leads to a bad value.
    storage->buffer = {.name = is_leaf ? storage->name : nullptr,
                       .role = is_weight ? Role::weight : Role::activation,
                       .seen = is_weight};
    storage->is_written = storage->holds_bad = storage->was_watched = false;
  }
  storage->graph = graph;
  return storage;
}

bool describe(const Library& library, const Node& node, const Node& owner, Storage& storage,
              Operand& operand) {
  const auto dtype = dtype_with(ggml_dtypes, node.type);
  const QuantisedType* blocks = dtype ? nullptr : quantised_type(node.type);
  if (!dtype && (blocks == nullptr || node.strides[0] != blocks->bytes)) return false;
  operand.buffer = &storage.buffer;
  operand.base = owner.data;
  operand.capacity = library.nbytes(owner);
  operand.view.data = node.data;
  operand.view.dtype = dtype.value_or(DType::uint8);
  operand.quantised = dtype ? 0 : node.type;
  operand.access = Access::read;
  operand.lost = false;
  auto extents = node.extents;
  auto strides = node.strides;
  if (blocks != nullptr)
    std::tie(extents[0], strides[0]) = std::pair(extents[0] / blocks->weights * blocks->bytes, 1);
  set_shape(operand.view, extents, strides);
  return true;
}

void fetch(const Library& library, const Node& node, Operand& operand) {
  operand.backup.resize(library.nbytes(node));
  library.read(node, 0, operand.backup);
  point_at_backup(operand);
}

void fetch_written_rows(const Library& library, const Node& node, bool is_host, Operand& operand) {
  const Node rows = library.node(node.sources[0]);
  const Node indices = library.node(node.sources[1]);
  std::vector<std::byte> index_copy;
  const std::byte* index_data = indices.data;
  if (!library.is_host(library.owner_of(indices))) {
    index_copy.resize(library.nbytes(indices));
    library.read(indices, 0, index_copy);
    index_data = index_copy.data();
  }
  const bool are_long = dtype_with(ggml_dtypes, indices.type) == DType::int64;

  View& view = operand.view;
  auto extents = rows.extents;
  extents[0] = view.shape[view.rank() - 1];
  const std::int64_t row_bytes = extents[0] * itemsize(view.dtype);
  operand.backup.resize(row_bytes * extents[1] * extents[2] * extents[3]);
  std::byte* target = operand.backup.data();
  for (std::int64_t matrix = 0; matrix < extents[2] * extents[3]; ++matrix) {
    const std::int64_t i2 = matrix % extents[2];
    const std::int64_t i3 = matrix / extents[2];
    const std::byte* index = index_data + i2 % indices.extents[1] * indices.strides[1] +
                             i3 % indices.extents[2] * indices.strides[2];
    for (std::int64_t i = 0; i < extents[1];
         ++i, index += indices.strides[0], target += row_bytes) {
      const std::int64_t row =
          are_long ? load_unaligned<std::int64_t>(index) : load_unaligned<std::int32_t>(index);
      const std::int64_t offset =
          row * node.strides[1] + i2 * node.strides[2] + i3 * node.strides[3];
      if (is_host) {
        std::memcpy(target, node.data + offset, row_bytes);
      } else {
        library.read(node, offset, {target, static_cast<std::size_t>(row_bytes)});
      }
    }
  }
  set_shape(view, extents, {});
  view = View(view.data, view.dtype, view.shape);
  point_at_backup(operand);
}

void decode(Operand& operand) {
  const QuantisedType& type = *quantised_type(std::exchange(operand.quantised, 0));
  std::vector<std::byte> blocks(operand.view.size());
  copy_dense(operand.view, blocks.data());
  Dims shape = operand.view.shape;
  shape[shape.size() - 1] = shape[shape.size() - 1] / type.bytes * type.weights;
  operand.backup.resize(element_count(shape) * sizeof(float));
  for (std::size_t block = 0; block < blocks.size() / type.bytes; ++block) {
    type.decode(reinterpret_cast<const std::uint8_t*>(&blocks[block * type.bytes]),
                reinterpret_cast<float*>(operand.backup.data()) + block * type.weights);
  }
  operand.view = View(operand.backup.data(), DType::float32, shape);
  operand.base = operand.backup.data();
  operand.capacity = operand.capacity / type.bytes * type.weights * std::int64_t{sizeof(float)};
}

}  // namespace tensorblame::ggml
