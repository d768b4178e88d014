// Finds the tensors in an unpickled checkpoint, and names them by their keys and indices.
#pragma once

#include "formats/pytorch/tensors.h"
#include "formats/readers.h"

namespace tensorblame {

/// `nodes` is the size of the pickle. The names of the root's contents go on from `name`.
void list_tensors(const InputFile& file, const Pickled& root, std::size_t nodes,
                  const StorageReader& storages, const std::string& name, Items& items);

/// Whether an item was skipped only for being plain Python data, such as a learning rate.
bool is_setting(const Item& item);

}  // namespace tensorblame
