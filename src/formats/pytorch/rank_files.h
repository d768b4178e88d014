// The .distcp files of a distributed checkpoint. Each is what torch.save wrote for one shard or
// object after another, or else such objects and then one safetensors file with all the shards.
#pragma once

#include <map>

#include "formats/readers.h"

namespace tensorblame {

/// Where the metadata says that a shard or an object lies.
struct Extent {
  std::string_view file;
  std::int64_t offset = 0;
  std::int64_t length = 0;
};

class RankFiles {
 public:
  explicit RankFiles(const InputFile& metadata) : metadata_(metadata) {}

  /// The values of the shard that `expected` describes, which starts at `offsets` in its tensor.
  /// Only its extent is checked now, so that opening a checkpoint does not read all over it.
  std::shared_ptr<const Values> shard(const Item& expected, const Dims& offsets,
                                      const Extent& extent);

  /// Lists an entry that is not a tensor, and any tensors in it.
  void read_object(const std::string& name, const Extent& extent, Items& items);

  /// Checks that an extent is there, though it will not be read.
  void pass_over(const std::string& name, const Extent& extent) { file_of(name, extent); }

 private:
  struct Safetensors {
    std::map<std::string, Item> shards;
    ShardOffsets offsets;
  };
  struct File {
    std::filesystem::path path;
    std::int64_t size = 0;
    std::map<std::int64_t, std::int64_t> claimed;  ///< The start and end of each extent so far.
    bool is_flavour_known = false;
    std::optional<Safetensors> safetensors;
  };

  File& file_of(const std::string& name, const Extent& extent);
  /// The same, for an extent that no other may share.
  File& claim(const std::string& name, const Extent& extent);

  const InputFile& metadata_;
  std::map<std::string_view, File> files_;
};

}  // namespace tensorblame
