// Joins the shards of a tensor that was saved in parts. Statistics are taken shard by shard, so
// only a caller that asks for the whole tensor ever has it in memory.
#pragma once

#include "formats/input.h"

namespace tensorblame {

/// A box within a larger tensor.
struct Shard {
  Dims offsets;
  Dims shape;
  std::shared_ptr<const Values> values;
};

/// Gives `item`, which has its name, dtype and shape, the values of the shards. They must cover
/// each element exactly once, or it throws an error that starts with `origin`.
Item joined_item(Item item, std::vector<Shard> shards, const std::filesystem::path& origin);

}  // namespace tensorblame
