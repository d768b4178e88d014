#include "formats/pytorch/rank_files.h"

#include "formats/zip.h"
#include "tensor/words.h"

namespace tensorblame {
namespace {

/// Returns false if the bytes there are not from torch.save.
bool read_saved(const std::filesystem::path& path, const std::string& name, std::int64_t offset,
                std::int64_t length, Items& items) {
  const Input file = InputFile::open(path);
  const Bytes bytes = file->slice(file->bytes(), offset, length, "tensor " + name);
  return is_zip(bytes) && read_pytorch(read_zip(file, bytes), items, name);
}

/// `found` is null if the file has nothing where the shard should be.
std::shared_ptr<const Values> values_if_as_expected(const Item* found, const Item& expected,
                                                    const std::filesystem::path& path) {
  if (found != nullptr && found->values != nullptr && found->shape == expected.shape &&
      found->type_name() == expected.type_name())
    return found->values;
  throw Error(fmt::format(
      "{}: it does not hold the {}{} shard of tensor {} that the metadata lists; it is corrupt, or "
      "from another save",
      path.string(), expected.type_name(), format_shape(expected.shape), expected.name));
}

}  // namespace

RankFiles::File& RankFiles::file_of(const std::string& name, const Extent& extent) {
  const auto [entry, is_new] = files_.try_emplace(extent.file);
  File& file = entry->second;
  if (is_new) {
    file.path = metadata_.sibling(extent.file);
    if (!exists(file.path)) {
      throw Error(fmt::format(
          "{} is missing, and holds a part of {}; were the files of every rank copied here?",
          file.path.string(), name));
    }
    file.size = std::ssize(InputFile::open(file.path, true)->bytes());
  }
  if (extent.offset < 0 || extent.length < 0 || extent.length > file.size - extent.offset) {
    throw Error(fmt::format(
        "{}: {} needs {} bytes from offset {}, and there are only {} in all; the file is "
        "truncated, as by an unfinished copy, or from another save",
        file.path.string(), name, extent.length, extent.offset, file.size));
  }
  return file;
}

RankFiles::File& RankFiles::claim(const std::string& name, const Extent& extent) {
  File& file = file_of(name, extent);
  if (extent.length == 0) return file;
  const std::int64_t end = extent.offset + extent.length;
  const auto after = file.claimed.lower_bound(end);
  if (after != file.claimed.begin() && std::prev(after)->second > extent.offset)
    metadata_.fail("it puts {} on top of something else in {}; it is corrupt", name, extent.file);
  file.claimed.emplace_hint(after, extent.offset, end);
  return file;
}

std::shared_ptr<const Values> RankFiles::shard(const Item& expected, const Dims& offsets,
                                               const Extent& extent) {
  File& file = file_of(expected.name, extent);
  if (!std::exchange(file.is_flavour_known, true)) {
    // In that flavour, every shard's extent starts where the safetensors header does.
    const Input input = InputFile::open(file.path);
    const Bytes rest = input->slice(input->bytes(), extent.offset, file.size - extent.offset, "it");
    if (is_safetensors(rest)) {
      Items shards;
      file.safetensors = {.offsets = read_safetensors(input, rest, shards)};
      for (const Item& shard : shards) file.safetensors->shards.emplace(shard.name, shard);
    }
  }
  if (file.safetensors) {
    const auto found = file.safetensors->shards.find(expected.name);
    const Dims& saved = file.safetensors->offsets[expected.name];
    const bool is_here = found != file.safetensors->shards.end() && saved == offsets;
    return values_if_as_expected(is_here ? &found->second : nullptr, expected, file.path);
  }
  claim(expected.name, extent);
  // A checkpoint can have more files than may be mapped at once.
  return reopened_values([path = file.path, name = expected.name, dtype = expected.dtype,
                          stored_as = expected.stored_as, shape = expected.shape,
                          offset = extent.offset, length = extent.length] {
    Items items;
    read_saved(path, name, offset, length, items);
    return values_if_as_expected(items.empty() ? nullptr : items.data(),
                                 {name, dtype, stored_as, shape}, path);
  });
}

void RankFiles::read_object(const std::string& name, const Extent& extent, Items& items) {
  if (!read_saved(claim(name, extent).path, name, extent.offset, extent.length, items))
    items.push_back(skipped_item(name, "bytes that torch.save did not write"));
}

}  // namespace tensorblame
