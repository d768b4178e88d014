// Turns the pickled call that would rebuild a tensor or a NumPy array into an item.
#pragma once

#include <functional>

#include "formats/pytorch/pickle.h"

namespace tensorblame {

/// What a tensor's persistent id says of its storage.
struct StorageId {
  std::string_view key;
  std::optional<DType> dtype;  ///< Empty for a quantised or untyped one.
  int itemsize = 1;
  std::int64_t count = 0;
  std::int64_t first = 0;  ///< Before PyTorch 0.4, a storage could be a part of another.
};

/// Empty if the node is not a storage.
std::optional<StorageId> storage_id_of(const Pickled& node);

/// Makes the item for a view that starts `offset` bytes into the storage with this key.
using StorageReader =
    std::function<Item(std::string name, std::string_view key, View view, std::uint64_t offset)>;

/// Where a tensor lies in its storage, counted in elements as PyTorch does.
struct StridedTensor {
  std::string_view storage;
  DType dtype = DType::float32;
  Dims shape;
  Dims strides;
  std::int64_t offset = 0;
};

/// PyTorch counts 4-bit floats in pairs. We count each, so the last axis is twice as long.
inline constexpr std::string_view float4_pairs = "float4_e2m1fn_x2";
Dims shape_of_unpaired(Dims shape);

class TensorReader {
 public:
  TensorReader(const InputFile& file, const StorageReader& storages)
      : file_(file), storages_(storages) {}

  /// Empty if the node is not a tensor or an array.
  std::optional<Item> read(const Pickled& node, const std::string& name) const;

  /// A Python float or a NumPy scalar. Empty for anything else.
  std::optional<Item> read_number(const Pickled& node, const std::string& name) const;

  Item read_strided(const StridedTensor& tensor, const std::string& name) const;

 private:
  std::optional<Item> read_call(std::string_view maker, const Pickled* arguments,
                                const Pickled* state, const std::string& name, int depth) const;
  Item read_dense(std::string_view maker, const Pickled* arguments, const std::string& name) const;
  Item read_sparse(std::string_view layout, const Pickled& parts, const std::string& name,
                   int depth) const;
  Item read_ndarray(const Pickled& data, const Pickled& type, const Dims& shape, bool is_fortran,
                    const std::string& name) const;

  const InputFile& file_;
  const StorageReader& storages_;
};

/// Whether the node is a tensor that was being trained.
bool is_parameter(const Pickled& node);

/// The Python attributes that were set on a tensor, or null.
const Pickled* attributes_of(const Pickled& tensor);

}  // namespace tensorblame
