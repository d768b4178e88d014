// One reader for each foreign format. Each appends to a list, and reads only headers.
#pragma once

#include <map>

#include "formats/input.h"

namespace tensorblame {

using Items = std::vector<Item>;

/// Tells the format by the contents. Throws `ForeignFile` for one that is not read.
void read_tensor_file(const std::filesystem::path& path, Items& items);

/// Several calls of torch.save or numpy.save can write to one open file. Only the first is read.
inline void list_trailing_bytes(std::uint64_t count, Items& items) {
  if (count == 0) return;
  items.push_back(unread_tensor(fmt::format("the last {} bytes", count),
                                "they follow the first saved object: give each a file of its own"));
}

void read_npy(const Input& file, Items& items);
Item npy_item(const std::filesystem::path& path, const std::string& name);
void read_gguf(const Input& file, Items& items);  ///< With the other parts of a split file.
void read_onnx(const Input& file, Items& items);

/// Where each tensor of a file lies within a larger one, if torch.distributed.checkpoint wrote it.
using ShardOffsets = std::map<std::string, Dims>;

bool is_safetensors(Bytes bytes);
/// `bytes` are the whole of the file, or its end.
ShardOffsets read_safetensors(const Input& file, Bytes bytes, Items& items);

bool is_legacy_pytorch(Bytes bytes);
void read_legacy_pytorch(const Input& file, Items& items);

struct ZipEntry;
void read_npz(std::span<const ZipEntry> entries, Items& items);

/// What torch.save or TorchScript wrote. Returns false, and reads nothing, for any other zip.
/// `name` is that of the saved object, from which the names of its contents go on.
bool read_pytorch(std::span<const ZipEntry> entries, Items& items, const std::string& name = "");

/// The same for the .pt2 of torch.export.
bool read_exported_program(std::span<const ZipEntry> entries, Items& items);

/// Whether this is the metadata of a torch.distributed.checkpoint folder, or a rank's data in it.
bool is_part_of_distributed_checkpoint(const std::filesystem::path& path);
/// `paths` are the entries of such a folder.
void read_distributed_checkpoint(std::span<const std::filesystem::path> paths, Items& items);

/// The shards that a Hugging Face index lists, each with the tensors that it must hold.
std::vector<std::pair<std::filesystem::path, std::vector<std::string>>> read_shard_index(
    const Input& file);

/// `payloads` are .f32 files.
void read_stage_dumps(std::span<const std::filesystem::path> payloads, Items& items);

std::unique_ptr<Source> open_tfdbg2(std::span<const std::filesystem::path> metadata_files);
std::unique_ptr<Source> open_mindspore(std::span<const std::filesystem::path> rank_folders);

}  // namespace tensorblame
