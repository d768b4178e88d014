// The zip that torch.save, TorchScript and torch.export all write: pickles or JSON, and a member
// for each storage. It keeps track of the members that were read, so as to list the others.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "formats/pytorch/checkpoint.h"
#include "formats/zip.h"

namespace tensorblame {

class TorchArchive {
 public:
  /// Members are named from within `folder`, which is empty or ends with a slash.
  TorchArchive(std::span<const ZipEntry> entries, std::string_view folder);

  /// The top-level folder that holds a member of this name, if there is one.
  static std::optional<std::string_view> folder_with(std::span<const ZipEntry> entries,
                                                     std::string_view name);

  const InputFile& file() const { return *members_.front().second->file; }

  /// The names of the members that have not been taken, in order.
  std::vector<std::string_view> untaken() const;

  /// Counts the member as read. Null if there is none of that name.
  const ZipEntry* take(std::string_view name);

  /// All of a pickle or of a JSON text. Throws if it is over the limit for a header.
  Tensor load_header(const ZipEntry& member) const;

  /// For storages whose members are named by `prefix` and then their key.
  StorageReader storages(std::string prefix);

  /// Lists the tensors in the member STEM.pkl, if there is one. Their storages are in STEM/.
  void read_pickle(const std::string& stem, const std::string& name, Items& items);

  /// Lists each member that was not taken, except for code and the archive's own bookkeeping.
  void list_untaken(Items& items) const;

 private:
  std::vector<std::pair<std::string_view, const ZipEntry*>> members_;
  std::unordered_map<std::string_view, const ZipEntry*> by_name_;
  std::unordered_set<const ZipEntry*> taken_;
  std::unordered_map<const ZipEntry*, std::shared_ptr<Tensor>> inflated_;
  bool is_big_endian_ = false;
};

}  // namespace tensorblame
