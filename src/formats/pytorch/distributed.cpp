// A folder from torch.distributed.checkpoint. Its pickled metadata gives each tensor's shape and
// shards, and where each shard lies in the ranks' files. If the ranks did not talk while they
// saved, each wrote metadata for its own shards.
#include "formats/packed.h"
#include "formats/pytorch/checkpoint.h"
#include "formats/pytorch/rank_files.h"
#include "formats/pytorch/sentinels.h"
#include "formats/shards.h"
#include "tensor/words.h"

namespace tensorblame {
namespace fs = std::filesystem;
namespace {

/// ".metadata", or a rank's own, such as "__3.metadata".
bool is_metadata(const fs::path& path) {
  const std::string stem = path.stem();
  return stem == ".metadata" ? !path.has_extension()
                             : path.extension() == ".metadata" && stem.starts_with("__") &&
                                   parse_integer(stem.substr(2));
}

using Offsets = std::vector<std::int64_t>;

Offsets as_key(const Dims& offsets) { return {offsets.begin(), offsets.end()}; }

/// One entry of the saved state dict, whose nested keys were joined with dots.
struct Entry {
  Item whole;  ///< With no name if the entry is not a tensor.
  std::map<Offsets, Shard> shards;
  Items extras;                ///< What is in an object, and other ranks' copies of a shard.
  std::size_t key_length = 0;  ///< Of the last of the keys in its name.
};

/// The entries of all the metadata files, in the order of their first mention.
class Entries {
 public:
  Entry& operator[](const std::string& name) {
    const auto [found, is_new] = positions_.try_emplace(name, entries_.size());
    if (is_new) entries_.emplace_back(name, Entry{});
    return entries_[found->second].second;
  }

  void join(const fs::path& origin, Items& items) {
    Sentinels sentinels;
    std::map<std::string_view, Sentinels::Table*> tables;
    for (auto& [name, entry] : entries_) {
      const std::size_t split = name.size() - std::min(entry.key_length, name.size());
      Sentinels::Table*& table = tables[std::string_view(name).substr(0, split)];
      if (table == nullptr) table = &sentinels.add_table();
      if (entry.whole.name.empty()) {
        table->holds_settings = true;
      } else {
        items.push_back(joined(entry, origin));
        sentinels.add(items, items.size() - 1, *table, name.substr(split));
      }
      const std::size_t first_extra = items.size();
      std::ranges::move(entry.extras, std::back_inserter(items));
      for (std::size_t i = first_extra; i < items.size() && !entry.whole.name.empty(); ++i)
        sentinels.add(items, i, *table, name.substr(split));
    }
    sentinels.mark(items);
  }

 private:
  static Item joined(Entry& entry, const fs::path& origin) {
    if (!entry.whole.skipped.empty()) return unread_tensor(entry.whole.name, entry.whole.skipped);
    std::vector<Shard> shards;
    shards.reserve(entry.shards.size());
    for (auto& [offsets, shard] : entry.shards) shards.push_back(std::move(shard));
    entry.shards.clear();
    return joined_item(entry.whole, std::move(shards), origin);
  }

  std::map<std::string, std::size_t> positions_;
  std::deque<std::pair<std::string, Entry>> entries_;
};

class MetadataReader {
 public:
  /// A shard or object that an earlier file had too gets `copy_prefix` before its name.
  MetadataReader(const fs::path& path, std::string copy_prefix)
      : file_(InputFile::open(path)), ranks_(*file_), copy_prefix_(std::move(copy_prefix)) {}

  void read(Entries& entries) {
    Cursor cursor(*file_, file_->bytes(), "the pickle");
    const Pickled& root = unpickler_.read(cursor);
    const Pickled& contents = member(root, "state_dict_metadata");
    if (!contents.has_keys) file_->fail("it is not the metadata of a distributed checkpoint");
    for_each_pair(member(root, "storage_data"), [&](const Pickled& index, const Pickled& place) {
      places_[{name_of(member(index, "fqn")), as_key(integers(member(index, "offset")))}] = &place;
    });
    std::map<std::string_view, std::size_t> key_lengths;
    for_each_pair(member(root, "planner_data"), [&](const Pickled& name, const Pickled& keys) {
      const Pickled& last = element(&keys, keys.items.size() - 1);
      key_lengths[name_of(name)] =
          last.text.empty() ? std::to_string(last.integer).size() : last.text.size();
    });
    for_each_pair(contents, [&](const Pickled& key, const Pickled& description) {
      const std::string name(name_of(key));
      Entry& entry = entries[name];
      entry.key_length = key_lengths.contains(name) ? key_lengths[name] : name.size();
      if (member(description, "chunks").kind == Pickled::Kind::list) {
        read_tensor(name, description, entry);
      } else {
        read_object(name, entry);
      }
    });
  }

 private:
  struct Place {
    Extent extent;
    bool is_transformed = false;
  };
  static constexpr const char* transformed =
      "it was compressed or encrypted by an extension: save it without one";

  static void for_each_pair(const Pickled& dict, const auto& visit) {
    for (std::size_t i = 0; dict.has_keys && i + 1 < dict.items.size(); i += 2)
      visit(*dict.items[i], *dict.items[i + 1]);
  }

  /// A pickle can use one long string any number of times, so each use counts against a limit.
  std::string_view name_of(const Pickled& node) {
    name_bytes_ += node.text.size();
    if (name_bytes_ > largest_header)
      file_->fail("the names in its pickle come to over {} bytes", largest_header);
    return node.text;
  }

  /// Each place is given out once, so that no two shards can stand for the same one.
  Place take_place(const std::string& name, const Dims& offsets) {
    const auto found = places_.find({name, as_key(offsets)});
    if (found == places_.end()) {
      file_->fail("it has no place of its own for the part of {} at {}; it is corrupt", name,
                  format_shape(offsets));
    }
    const Pickled& place = *places_.extract(found).mapped();
    return {{name_of(member(place, "relative_path")), member(place, "offset").integer,
             member(place, "length").integer},
            !member(place, "transform_descriptors").items.empty()};
  }

  void read_object(const std::string& name, Entry& entry) {
    const auto [extent, is_transformed] = take_place(name, {});
    const std::string own_name = entry.extras.empty() ? name : copy_prefix_ + name;
    if (!is_transformed) return ranks_.read_object(own_name, extent, entry.extras);
    ranks_.pass_over(name, extent);
    entry.extras.push_back(skipped_item(own_name, transformed));
  }

  void read_tensor(const std::string& name, const Pickled& description, Entry& entry) {
    // The properties are a tuple that starts with the dtype, and before PyTorch 2.3 were a dict.
    const Pickled& properties = member(description, "properties");
    const bool is_tuple = member(properties, "dtype").text.empty();
    const std::string_view type =
        (is_tuple ? element(properties.state, 0) : member(properties, "dtype")).text;
    const bool is_paired = type == float4_pairs;
    const auto unpaired = [&](const Dims& dims) {
      return is_paired ? shape_of_unpaired(dims) : dims;
    };
    const auto dtype = is_paired ? packed_float4_e2m1.dtype : dtype_named(type);
    Item whole{.name = name,
               .dtype = dtype.value_or(DType::uint8),
               .stored_as = std::string(is_paired ? packed_float4_e2m1.name : ""),
               .shape = unpaired(integers(member(description, "size")))};
    file_->outline(name, whole.dtype, whole.shape);
    if (!dtype) whole.skipped = fmt::format("its dtype, {:.40}, cannot be decoded", type);
    if (entry.whole.name.empty()) entry.whole = whole;
    const bool is_alike =
        entry.whole.shape == whole.shape && entry.whole.type_name() == whole.type_name();

    for (const Pickled* chunk : member(description, "chunks").items) {
      if (++shard_count_ > unpickler_.nodes().size())
        file_->fail("its pickle repeats its own contents too often to list");
      const Dims offsets = integers(member(*chunk, "offsets"));
      Item part = whole;
      part.shape = unpaired(integers(member(*chunk, "sizes")));
      // With more ranks than rows, several ranks have an empty shard at the same offsets.
      const bool is_empty = file_->outline(name, part.dtype, part.shape).size() == 0;
      if (is_empty && !places_.contains({name, as_key(offsets)})) continue;
      const auto [extent, is_transformed] = take_place(name, offsets);
      if (is_transformed) entry.whole.skipped = transformed;
      if (is_empty || is_transformed || !dtype) {
        ranks_.pass_over(name, extent);
        continue;
      }
      part.values = ranks_.shard(part, offsets, extent);
      const Shard shard{offsets.empty() ? offsets : unpaired(offsets), part.shape, part.values};
      if (is_alike && entry.shards.try_emplace(as_key(offsets), shard).second) continue;
      // Ranks that saved apart each kept what they had, and their copies need not agree.
      part.name.insert(0, copy_prefix_);
      entry.extras.push_back(std::move(part));
    }
  }

  Input file_;
  RankFiles ranks_;
  std::string copy_prefix_;
  Unpickler unpickler_;
  std::map<std::pair<std::string_view, Offsets>, const Pickled*> places_;
  std::size_t name_bytes_ = 0;
  std::size_t shard_count_ = 0;
};

}  // namespace

bool is_part_of_distributed_checkpoint(const fs::path& path) {
  return is_metadata(path) || path.extension() == ".distcp";
}

void read_distributed_checkpoint(std::span<const fs::path> paths, Items& items) {
  const fs::path folder = paths.front().parent_path();
  std::vector<fs::path> metadata;
  std::ranges::copy_if(paths, std::back_inserter(metadata), is_metadata);
  if (metadata.empty()) {
    throw Error(fmt::format(
        "{} is missing, and without it the .distcp files cannot be read; did the save finish, and "
        "was this hidden file copied with them?",
        (folder / ".metadata").string()));
  }
  if (exists(folder / ".metadata")) metadata = {folder / ".metadata"};
  Entries entries;
  for (const fs::path& path : metadata)
    MetadataReader(path, "rank" + path.stem().string().substr(2) + "/").read(entries);
  entries.join(metadata.size() == 1 ? metadata[0] : folder, items);
}

}  // namespace tensorblame
