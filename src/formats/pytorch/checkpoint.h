#pragma once

#include <functional>

#include "formats/pytorch/pickle.h"
#include "formats/readers.h"

namespace tensorblame {

/// What a tensor's persistent id says of its storage.
struct StorageId {
  std::string_view key;
  std::optional<DType> dtype;  ///< Empty for a quantised or untyped one.
  int itemsize = 1;
};

/// Empty if the node is not a storage.
std::optional<StorageId> storage_id_of(const Pickled& node);

/// Makes the item for a view that starts `offset` bytes into the storage with this key.
using StorageReader =
    std::function<Item(std::string name, std::string_view key, View view, std::uint64_t offset)>;

/// Lists the tensors in an unpickled checkpoint, named by their keys and indices.
void list_tensors(const InputFile& file, const Pickled& root, std::size_t nodes,
                  const StorageReader& storages, Items& items);

}  // namespace tensorblame
