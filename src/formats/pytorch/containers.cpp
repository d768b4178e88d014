// The two files that torch.save has written: a zip since 1.6, which TorchScript shares, and before
// that a row of pickles.
#include "formats/pytorch/archive.h"

namespace tensorblame {

bool read_pytorch(std::span<const ZipEntry> entries, Items& items, const std::string& name) {
  const auto folder = TorchArchive::folder_with(entries, "data.pkl");
  if (!folder) return false;
  TorchArchive archive(entries, *folder);
  archive.read_pickle("data", name, items);
  // TorchScript keeps here whatever tracing or freezing has made a part of its code.
  Items constants;
  archive.read_pickle("constants", "constants", constants);
  for (Item& constant : constants) {
    constant.role = Role::statistic;
    if (!is_setting(constant)) items.push_back(std::move(constant));
  }
  archive.list_untaken(items);
  return true;
}

bool is_legacy_pytorch(Bytes bytes) {
  // Its first pickle is a magic number: in decimal before protocol 2, and from then on in binary.
  const std::string_view start = as_text(bytes).substr(0, 32);
  return start.starts_with("L119547037146038801333356") ||
         (start.starts_with('\x80') && start.contains("\x8a\x0a\x6c\xfc\x9c\x46"));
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
  list_tensors(*file, root, unpickler.nodes().size(), storages, "", items);
  list_trailing_bytes(data.rest().size(), items);
}

}  // namespace tensorblame
