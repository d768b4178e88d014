// The two files that torch.save has written: a zip since 1.6, and before that a row of pickles.
#include <unordered_map>

#include "formats/pytorch/checkpoint.h"
#include "formats/zip.h"

namespace tensorblame {

void read_pytorch(std::span<const ZipEntry> entries, const ZipEntry& pickle, Items& items) {
  const InputFile& file = *pickle.file;
  if (pickle.size > largest_header)
    file.fail("its pickle has {} bytes, over the limit of {}", pickle.size, largest_header);
  const std::string folder = pickle.name.substr(0, pickle.name.find('/') + 1);
  std::unordered_map<std::string_view, const ZipEntry*> by_name;
  for (const ZipEntry& entry : entries) by_name[entry.name] = &entry;
  const auto order = by_name.find(folder + "byteorder");
  const bool is_big_endian =
      order != by_name.end() && order->second->size == std::string_view("big").size();

  std::unordered_map<std::string_view, std::shared_ptr<Tensor>> inflated;
  const StorageReader storages = [&](std::string name, std::string_view key, View view,
                                     std::uint64_t offset) {
    const auto found = by_name.find(fmt::format("{}data/{}", folder, key));
    if (found == by_name.end())
      file.fail("tensor {} needs storage {}, which is missing; the file is corrupt", name, key);
    view.byte_swapped = is_big_endian;
    const ZipEntry& entry = *found->second;
    if (!entry.is_deflated) return file.mapped_item(std::move(name), view, entry.stored, offset);
    // Someone has zipped the file again.
    auto& storage = inflated[key];
    if (storage == nullptr) storage = std::make_shared<Tensor>(entry.load());
    Item item =
        file.mapped_item(std::move(name), view, {storage->view().bytes(), entry.size}, offset);
    item.values = values_of(Tensor::borrow(item.values->load().view(), storage));
    return item;
  };
  const Tensor contents = pickle.load();
  Cursor cursor(file, {contents.view().bytes(), pickle.size}, "the pickle");
  Unpickler unpickler;
  const Pickled& root = unpickler.read(cursor);
  list_tensors(file, root, unpickler.nodes().size(), storages, items);
}

void read_legacy_pytorch(const Input& file, Items& items) {
  Cursor cursor(*file, file->bytes(), "the pickle");
  Unpickler unpickler;
  for (int i = 0; i < 3; ++i)
    unpickler.read(cursor);  // A magic number, a version, and the host's sizes.
  const Pickled& root = unpickler.read(cursor);
  std::unordered_map<std::string_view, int> itemsizes;
  for (const Pickled& node : unpickler.nodes()) {
    if (const auto storage = storage_id_of(node)) itemsizes[storage->key] = storage->itemsize;
  }
  const Pickled& keys = unpickler.read(cursor);
  Cursor data(*file, cursor.rest(), "a tensor's storage");
  std::unordered_map<std::string_view, Bytes> contents;
  for (const Pickled* key : keys.items) {
    const std::uint64_t count =
        std::min<std::uint64_t>(data.get<std::uint64_t>(), std::uint64_t{1} << 56);
    contents[key->text] = data.take(count * itemsizes[key->text]);
  }
  const StorageReader storages = [&](std::string name, std::string_view key, View view,
                                     std::uint64_t offset) {
    return file->mapped_item(std::move(name), std::move(view), contents[key], offset);
  };
  list_tensors(*file, root, unpickler.nodes().size(), storages, items);
}

}  // namespace tensorblame
