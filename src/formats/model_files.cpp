#include "formats/model_files.h"

#include <set>

#include "formats/shards.h"
#include "tensor/words.h"

namespace tensorblame {
namespace fs = std::filesystem;

struct ModelFormat {
  std::string_view endings;  ///< Of its files' names, separated by spaces.
  bool is_export = false;    ///< Below weights in another format, it is a conversion of them.
};

namespace {

/// The first that a folder holds is read.
constexpr auto model_formats = std::to_array<ModelFormat>({
    {".safetensors.index.json"},
    {".safetensors"},
    {".gguf", true},
    {".bin.index.json"},
    {".pt .pth .ckpt model.bin"},
    {".onnx", true},
    {".npy .npz"},
    {".pt2 .ptl .pth.tar"},
});
constexpr ModelFormat distributed_checkpoint{};

bool is_in_format(const fs::path& path, const ModelFormat& format) {
  const std::string name = to_lower(path.filename().string());
  const auto has_ending = [&](std::string_view ending) { return name.ends_with(ending); };
  // macOS leaves a file that starts with "._" beside each one that it copies.
  return !name.starts_with("._") && std::ranges::any_of(split(format.endings, ' '), has_ending);
}

bool is_numbered_part(const fs::path& path) { return path.filename().string().contains("-of-"); }

/// "model-00002-of-00003.safetensors" tells which other files there must be.
void check_all_parts_exist(std::span<const fs::path> files) {
  constexpr std::size_t digits = 5;
  std::set<fs::path> checked;
  for (const fs::path& file : files) {
    const std::string name = file.filename();
    const std::size_t at = name.rfind("-of-");
    if (at == name.npos || at < digits || !parse_integer(name.substr(at - digits, digits)))
      continue;
    const auto path_of = [&](std::int64_t number) {
      return file.parent_path() /
             std::string(name).replace(at - digits, digits, fmt::format("{:05}", number));
    };
    if (!checked.insert(path_of(0)).second) continue;
    // Some writers count from 0, and then the last number may or may not be used.
    const std::int64_t total = parse_integer(name.substr(at + 4, digits)).value_or(0);
    const std::int64_t last = exists(path_of(0)) ? total - 1 : total;
    for (std::int64_t number = 1; number <= last; ++number) {
      if (!exists(path_of(number)))
        throw Error(path_of(number).string() + " is missing; was the download cut short?");
    }
  }
}

/// As torch.distributed.checkpoint names each rank's file, when it writes for Hugging Face.
bool is_safetensors_of_rank(const fs::path& path) {
  const std::string name = path.filename();
  return name.starts_with("shard-") && name.contains("-model-") && name.ends_with(".safetensors");
}

/// These files do not give a tensor's whole shape, so that is as far as its shards reach.
void join_safetensors_of_ranks(std::span<const fs::path> files, Items& items) {
  std::map<std::string, std::pair<Item, std::vector<Shard>>> tensors;
  for (const fs::path& path : files) {
    const Input file = InputFile::open(path);
    Items parts;
    const ShardOffsets offsets = read_safetensors(file, file->bytes(), parts);
    for (Item& part : parts) {
      const auto offset = offsets.find(part.name);
      if (offset == offsets.end() || part.values == nullptr) {
        items.push_back(std::move(part));
        continue;
      }
      auto& [whole, shards] = tensors.try_emplace(part.name, part, 0).first->second;
      if (part.type_name() != whole.type_name() || part.shape.size() != whole.shape.size() ||
          offset->second.size() != part.shape.size()) {
        file->fail("its shard of tensor {} is unlike the others; are they from different saves?",
                   part.name);
      }
      const bool is_empty = element_count(part.shape) == 0;
      for (std::size_t axis = 0; axis < part.shape.size() && !is_empty; ++axis) {
        std::int64_t end = 0;
        if (!__builtin_add_overflow(offset->second[axis], part.shape[axis], &end))
          whole.shape[axis] = std::max(whole.shape[axis], end);
      }
      file->outline(part.name, whole.dtype, whole.shape);
      shards.push_back({offset->second, part.shape, part.values});
    }
  }
  for (auto& [name, tensor] : tensors)
    items.push_back(joined_item(tensor.first, std::move(tensor.second), files[0].parent_path()));
}

/// Returns whether any of the files was read. One that is in a foreign format is only listed.
bool read_files(std::span<const fs::path> files, bool has_weights_above, Items& items) {
  if (std::ranges::all_of(files, is_safetensors_of_rank)) {
    join_safetensors_of_ranks(files, items);
    return true;
  }
  check_all_parts_exist(files);
  bool has_read = false;
  for (const fs::path& path : files) {
    const std::size_t first = items.size();
    try {
      read_tensor_file(path, items);
    } catch (const ForeignFile& foreign) {
      // A clone may leave out a model's extras, but without its own weights there is no answer.
      if (foreign.may_be_ours && !has_weights_above) throw;
      items.resize(first);
      items.push_back(skipped_item(path.filename(), foreign.reason));
      continue;
    }
    has_read = true;
    if (files.size() > 1 && !is_numbered_part(path) && extension_of(path) != ".npy")
      prefix_names(items, first, path.stem().string() + "/");
  }
  return has_read;
}

}  // namespace

bool holds_weights(std::span<const fs::path> paths) {
  return std::ranges::any_of(paths, [](const fs::path& path) {
    return is_part_of_distributed_checkpoint(path) ||
           std::ranges::any_of(model_formats,
                               [&](auto& format) { return is_in_format(path, format); });
  });
}

const ModelFormat* read_model_files(std::span<const fs::path> files, const ModelFormat* above,
                                    Items& items) {
  // Trainers keep the rest of their state in ordinary files beside it, so those are read as well.
  const bool is_distributed = std::ranges::any_of(files, is_part_of_distributed_checkpoint);
  if (is_distributed) read_distributed_checkpoint(files, items);
  for (const ModelFormat& format : model_formats) {
    if (format.is_export && above != nullptr && above != &format) continue;
    std::vector<fs::path> chosen;
    std::ranges::copy_if(files, std::back_inserter(chosen), [&](const fs::path& path) {
      // The first part of a split GGUF file brings the others with it.
      const bool is_later_part = format.endings == ".gguf" && is_numbered_part(path) &&
                                 !path.filename().string().contains("-00001-of-");
      return !is_later_part && is_in_format(path, format);
    });
    if (!chosen.empty() && read_files(chosen, above != nullptr, items)) return &format;
  }
  return is_distributed ? &distributed_checkpoint : nullptr;
}

}  // namespace tensorblame
