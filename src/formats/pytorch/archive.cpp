#include "formats/pytorch/archive.h"

#include "tensor/words.h"

namespace tensorblame {
namespace {

bool is_code_or_bookkeeping(std::string_view name) {
  return name.starts_with('.') || name.ends_with('/') || name.starts_with("code/") ||
         name.starts_with("models/") ||
         is_one_of(name, "version archive_format archive_version serialized_exported_program.json");
}

}  // namespace

TorchArchive::TorchArchive(std::span<const ZipEntry> entries, std::string_view folder) {
  for (const ZipEntry& entry : entries) {
    const std::size_t start = entry.name.starts_with(folder) ? folder.size() : 0;
    members_.emplace_back(std::string_view(entry.name).substr(start), &entry);
    by_name_[members_.back().first] = &entry;
  }
  const ZipEntry* order = take("byteorder");
  is_big_endian_ = order != nullptr && order->size == std::string_view("big").size();
}

std::optional<std::string_view> TorchArchive::folder_with(std::span<const ZipEntry> entries,
                                                          std::string_view name) {
  for (const ZipEntry& entry : entries) {
    const std::string_view path = entry.name;
    const std::size_t start = path.find('/') + 1;
    if (path.substr(start) == name) return path.substr(0, start);
  }
  return std::nullopt;
}

std::vector<std::string_view> TorchArchive::untaken() const {
  std::vector<std::string_view> names;
  for (const auto& [name, entry] : members_) {
    if (!taken_.contains(entry)) names.push_back(name);
  }
  return names;
}

const ZipEntry* TorchArchive::take(std::string_view name) {
  const auto found = by_name_.find(name);
  return found != by_name_.end() ? *taken_.insert(found->second).first : nullptr;
}

Tensor TorchArchive::load_header(const ZipEntry& member) const {
  if (member.size > largest_header)
    file().fail("{} has {} bytes, over the limit of {}", member.name, member.size, largest_header);
  return member.load();
}

StorageReader TorchArchive::storages(std::string prefix) {
  return [this, prefix = std::move(prefix)](std::string name, std::string_view key, View view,
                                            std::uint64_t offset) {
    const ZipEntry* entry = take(prefix + std::string(key));
    if (entry == nullptr)
      file().fail("tensor {} needs storage {}, which is missing; the file is corrupt", name, key);
    view.byte_swapped = is_big_endian_;
    if (!entry->is_deflated)
      return file().mapped_item(std::move(name), view, entry->stored, offset);
    // Someone has zipped the file again.
    auto& storage = inflated_[entry];
    if (storage == nullptr) storage = std::make_shared<Tensor>(entry->load());
    Item item =
        file().mapped_item(std::move(name), view, {storage->view().bytes(), entry->size}, offset);
    item.values = values_of(Tensor::borrow(item.values->load().view(), storage));
    return item;
  };
}

void TorchArchive::read_pickle(const std::string& stem, const std::string& name, Items& items) {
  const ZipEntry* pickle = take(stem + ".pkl");
  if (pickle == nullptr) return;
  const Tensor contents = load_header(*pickle);
  Cursor cursor(file(), {contents.view().bytes(), pickle->size}, "the pickle");
  Unpickler unpickler;
  const Pickled& root = unpickler.read(cursor);
  list_tensors(file(), root, unpickler.nodes().size(), storages(stem + "/"), name, items);
  // A tensor that was skipped has been listed by its name, so its storage need not be.
  for (const Pickled& node : unpickler.nodes()) {
    if (const auto storage = storage_id_of(node))
      take(fmt::format("{}/{:.64}", stem, storage->key));
  }
}

void TorchArchive::list_untaken(Items& items) const {
  for (const std::string_view name : untaken()) {
    // A pickle stands for its storages.
    const std::string pickle = std::string(name.substr(0, name.find('/'))) + ".pkl";
    const auto owner = by_name_.find(pickle);
    if (is_code_or_bookkeeping(name) ||
        (owner != by_name_.end() && !taken_.contains(owner->second)))
      continue;
    const bool is_example = name.contains("_inputs");
    items.push_back(
        skipped_item(std::string(name), is_example ? "example inputs are not read"
                                                   : "a part of the archive that is not read"));
  }
}

}  // namespace tensorblame
