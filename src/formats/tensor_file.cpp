// Chooses the reader for one file.
#include <unordered_set>

#include "formats/foreign.h"
#include "formats/readers.h"
#include "formats/zip.h"
#include "tensor/words.h"

namespace tensorblame {
namespace fs = std::filesystem;
namespace {

void read_archive(const Input& file, Items& items) {
  const std::vector<ZipEntry> entries = read_zip(file, file->bytes());
  if (read_pytorch(entries, items) || read_exported_program(entries, items)) return;
  const auto is_array = [](const ZipEntry& entry) { return entry.name.ends_with(".npy"); };
  if (!entries.empty() && std::ranges::none_of(entries, is_array))
    throw ForeignFile(file->path(), foreign_format_of_zip(entries), false);
  read_npz(entries, items);
}

/// Returns false, and reads nothing, unless the file starts as one of our formats does.
bool read_by_magic_number(const Input& file, Items& items) {
  const Bytes bytes = file->bytes();
  if (as_text(bytes).starts_with("\x93NUMPY")) {
    read_npy(file, items);
  } else if (is_zip(bytes)) {
    read_archive(file, items);
  } else if (as_text(bytes).starts_with("GGUF")) {
    read_gguf(file, items);
  } else if (is_legacy_pytorch(bytes)) {
    read_legacy_pytorch(file, items);
  } else if (is_safetensors(bytes)) {
    read_safetensors(file, bytes, items);
  } else {
    return false;
  }
  return true;
}

bool is_text(Bytes bytes) {
  constexpr std::size_t enough = 512;
  return std::ranges::all_of(as_text(bytes).substr(0, enough), [](char c) {
    return (c >= ' ' && c <= '~') || c == '\n' || c == '\r' || c == '\t';
  });
}

void read_whole_file(const Input& file, Items& items) {
  if (read_by_magic_number(file, items)) return;
  std::string foreign = foreign_format_by_contents(*file);
  if (foreign.empty()) foreign = foreign_format_by_name(file->path());
  if (!foreign.empty()) throw ForeignFile(file->path(), foreign, false);
  if (is_text(file->bytes())) {
    // It may be a table of numbers, or what a server said in place of a download.
    const std::string_view text = as_text(file->bytes());
    throw ForeignFile(file->path(),
                      fmt::format("this is text, which starts {:?}, and not a tensor file: if it "
                                  "holds numbers, save them with numpy.save",
                                  text.substr(0, 24)),
                      true);
  }
  const std::string extension = extension_of(file->path());
  if (extension == ".onnx") return read_onnx(file, items);
  // Its reader can say what is wrong with the header.
  if (extension == ".safetensors") return void(read_safetensors(file, file->bytes(), items));

  const std::string_view start = as_text(file->bytes()).substr(0, 6);
  if (is_one_of(extension, ".npy .npz .gguf .pt .pth .pt2")) {
    file->fail("it starts with {:?}, which is not the magic number of a {} file; is it corrupt?",
               start, extension);
  }
  // Many formats share the other extensions, such as .bin and .ckpt.
  throw ForeignFile(file->path(),
                    fmt::format("it starts with {:?}, so it is in no format that tensorblame "
                                "reads, or is damaged. For raw binary, give --dtype and --shape",
                                start),
                    true);
}

void read_indexed_shards(const Input& index, Items& items) {
  for (const auto& [shard, tensors] : read_shard_index(index)) {
    const std::size_t first = items.size();
    read_whole_file(InputFile::open(shard), items);
    std::unordered_set<std::string_view> found;
    for (const Item& item : std::span(items).subspan(first)) found.insert(item.name);
    for (const std::string& tensor : tensors) {
      if (found.contains(tensor)) continue;
      index->fail(
          "it lists tensor {} in {}, which does not hold it; are the shards from different saves?",
          tensor, shard.string());
    }
  }
}

}  // namespace

void read_tensor_file(const fs::path& path, Items& items) {
  const std::string extension = extension_of(path);
  const fs::path payload = fs::path(path).replace_extension(".f32");
  if ((extension == ".f32" || extension == ".json") && exists(payload) &&
      exists(fs::path(path).replace_extension(".json"))) {
    return read_stage_dumps({&payload, 1}, items);
  }
  // One such file makes no sense without the others, so it stands for them all.
  if (is_part_of_distributed_checkpoint(path) && exists(path)) {
    const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
    return read_distributed_checkpoint(list_folder(folder), items);
  }
  const Input file = InputFile::open(path);
  if (extension != ".json") return read_whole_file(file, items);
  if (!read_by_magic_number(file, items)) read_indexed_shards(file, items);
}

}  // namespace tensorblame
