// One reader for each foreign format. Each appends to a list, and reads only headers.
#pragma once

#include "formats/input.h"

namespace tensorblame {

using Items = std::vector<Item>;

Item npy_item(const std::filesystem::path& path, const std::string& name);
void read_safetensors(const Input& file, Items& items);
void read_gguf(const Input& file, Items& items);  ///< With the other parts of a split file.
void read_onnx(const Input& file, Items& items);
void read_legacy_pytorch(const Input& file, Items& items);

struct ZipEntry;
void read_npz(std::span<const ZipEntry> entries, Items& items);
void read_pytorch(std::span<const ZipEntry> entries, const ZipEntry& pickle, Items& items);

/// The shards that a Hugging Face index lists, each with the tensors that it must hold.
std::vector<std::pair<std::filesystem::path, std::vector<std::string>>> read_shard_index(
    const Input& file);

/// `payloads` are .f32 files.
void read_stage_dumps(std::span<const std::filesystem::path> payloads, Items& items);

std::unique_ptr<Source> open_tfdbg2(std::span<const std::filesystem::path> metadata_files);
std::unique_ptr<Source> open_mindspore(std::span<const std::filesystem::path> rank_folders);

}  // namespace tensorblame
