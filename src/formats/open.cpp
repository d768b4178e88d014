#include "formats/open.h"

#include <unordered_set>

#include "formats/readers.h"
#include "formats/zip.h"
#include "source/trace.h"
#include "source/trace_folder.h"
#include "tensor/words.h"

namespace tensorblame {
namespace fs = std::filesystem;
namespace {

std::string extension_of(const fs::path& path) { return to_lower(path.extension().string()); }

void read_raw(const fs::path& path, RawLayout layout, Items& items) {
  const Input file = InputFile::open(path, true);
  const auto bytes = static_cast<std::int64_t>(file->bytes().size());
  if (auto* open_extent = std::ranges::find(layout.shape, -1); open_extent != layout.shape.end()) {
    *open_extent = 1;
    const std::int64_t others =
        file->outline(path.stem().string(), layout.dtype, layout.shape).size();
    *open_extent = bytes / itemsize(layout.dtype) / std::max<std::int64_t>(others, 1);
  }
  const View view = file->outline(path.stem().string(), layout.dtype, layout.shape);
  if (view.size() * itemsize(view.dtype) != bytes) {
    file->fail("{}{} takes {} bytes, and the file has {}; check the dtype and shape",
               name(view.dtype), format_shape(view.shape), view.size() * itemsize(view.dtype),
               bytes);
  }
  items.push_back(file->mapped_item(path.stem(), view, file->bytes()));
}

void read_archive(const Input& file, Items& items) {
  const std::vector<ZipEntry> entries = read_zip(file);
  const auto pickle = std::ranges::find_if(entries, [](const ZipEntry& entry) {
    return entry.name.ends_with("/data.pkl") && std::ranges::count(entry.name, '/') == 1;
  });
  pickle != entries.end() ? read_pytorch(entries, *pickle, items) : read_npz(entries, items);
}

void read_tensor_file(const fs::path& path, Items& items, bool may_be_index = true) {
  const std::string extension = extension_of(path);
  const fs::path payload = fs::path(path).replace_extension(".f32");
  if ((extension == ".f32" || extension == ".json") && exists(payload) &&
      exists(fs::path(path).replace_extension(".json"))) {
    return read_stage_dumps({&payload, 1}, items);
  }
  const Input file = InputFile::open(path);
  const std::string_view start = as_text(file->bytes()).substr(0, 16);
  if (start.starts_with("\x93NUMPY")) return items.push_back(npy_item(path, path.stem()));
  if (start.starts_with("PK\x03\x04") || start.starts_with("PK\x05\x06"))
    return read_archive(file, items);
  if (start.starts_with("GGUF")) return read_gguf(file, items);
  if (start.find("\x8a\x0a\x6c\xfc\x9c\x46") != std::string_view::npos)
    return read_legacy_pytorch(file, items);
  if (extension == ".safetensors" || start.find(std::string_view("\0\0\0\0{", 5)) == 4)
    return read_safetensors(file, items);
  if (extension == ".onnx") return read_onnx(file, items);
  if (extension == ".json" && may_be_index) {
    for (const auto& [shard, tensors] : read_shard_index(file)) {
      const std::size_t first = items.size();
      read_tensor_file(shard, items, false);
      std::unordered_set<std::string_view> found;
      for (const Item& item : std::span(items).subspan(first)) found.insert(item.name);
      for (const std::string& tensor : tensors) {
        if (!found.contains(tensor))
          file->fail(
              "it lists tensor {} in {}, which does not hold it; are the shards from different "
              "saves?",
              tensor, shard.string());
      }
    }
    return;
  }
  file->fail(
      "it starts with {:?}, which is not the magic number of {}; is it corrupt? For raw binary, "
      "give --dtype and --shape",
      start.substr(0, 6),
      is_one_of(extension, ".npy .npz .gguf .pt .pth") ? "a " + extension + " file"
                                                       : "any known format");
}

/// "model-00002-of-00003.safetensors" tells which other files there must be.
void check_all_shards_exist(const fs::path& shard) {
  const std::string name = shard.filename();
  const std::size_t at = name.rfind("-of-");
  constexpr std::size_t digits = 5;
  if (at == name.npos || at < digits || !parse_integer(name.substr(at - digits, digits))) return;
  const auto path_of = [&](std::int64_t number) {
    return shard.parent_path() /
           std::string(name).replace(at - digits, digits, fmt::format("{:05}", number));
  };
  // Some writers count from 0, and then the last number may or may not be used.
  const std::int64_t total = parse_integer(name.substr(at + 4, digits)).value_or(0);
  const std::int64_t last = exists(path_of(0)) ? total - 1 : total;
  for (std::int64_t number = 1; number <= last; ++number) {
    if (!exists(path_of(number)))
      throw Error(path_of(number).string() + " is missing; was the download cut short?");
  }
}

/// A model's folder often holds the same weights in several formats, so only the first kind is
/// read.
void read_model_folder(const fs::path& folder, std::span<const fs::path> paths, Items& items) {
  const auto ends_with_any = [](const fs::path& path, std::string_view endings) {
    const std::string name = to_lower(path.filename().string());
    return !name.starts_with("._") &&
           std::ranges::any_of(split(endings, ' '),
                               [&](std::string_view ending) { return name.ends_with(ending); });
  };
  for (const std::string_view kind :
       {".safetensors.index.json", ".safetensors", ".gguf", ".bin.index.json",
        ".pt .pth .ckpt model.bin", ".onnx", ".npy .npz"}) {
    std::vector<fs::path> files;
    std::ranges::copy_if(paths, std::back_inserter(files), [&](const fs::path& path) {
      const std::string name = to_lower(path.filename().string());
      const bool is_later_part =
          kind == ".gguf" && name.find("-of-") != name.npos && name.find("-00001-of-") == name.npos;
      return !is_later_part && ends_with_any(path, kind);
    });
    if (files.empty()) continue;
    check_all_shards_exist(files.front());
    for (const fs::path& path : files) {
      const std::size_t first = items.size();
      read_tensor_file(path, items);
      const bool is_shard = path.filename().string().find("-of-") != std::string::npos;
      if (files.size() == 1 || is_shard || extension_of(path) == ".npy") continue;
      for (Item& item : std::span(items).subspan(first))
        item.name = path.stem().string() + "/" + item.name;
    }
    for (const fs::path& path : paths) {
      const bool was_read = ends_with_any(path, kind) ||
                            (kind.ends_with(".index.json") && InputFile::was_opened(path));
      if (!was_read &&
          ends_with_any(path, ".safetensors .gguf .pt .pth .ckpt .bin .onnx .npy .npz")) {
        items.push_back(
            skipped_item(path.filename(), "another file in the folder: name it to read it"));
      }
    }
    return;
  }
  throw Error(fmt::format("{}: this folder holds no trace, dump or tensor file", folder.string()));
}

std::unique_ptr<Source> open_nodes(std::span<const fs::path> folders) {
  auto trace = std::make_shared<Trace>(Trace::open(folders));
  const auto is_rank = [](const auto& stream) { return stream->start.rank >= 0; };
  if (folders.size() > 1 && std::ranges::none_of(trace->streams, is_rank)) {
    throw Error(
        fmt::format("{} and {} have no ranks, so they are not the nodes of one run: name one",
                    folders[0].string(), folders[1].string()));
  }
  return source_of(std::move(trace));
}

std::unique_ptr<Source> open_one(const fs::path& path, const std::optional<RawLayout>& raw) {
  Items items;
  std::error_code error;
  if (raw) {
    read_raw(path, *raw, items);
  } else if (!fs::is_directory(path, error)) {
    read_tensor_file(path, items);
  } else if (is_trace_folder(path) || fs::is_symlink(path / "latest", error)) {
    return source_of(std::make_shared<Trace>(Trace::open(path)));
  } else {
    const std::vector<fs::path> paths = list_folder(path);
    const auto those = [&](auto test) {
      std::vector<fs::path> chosen;
      std::ranges::copy_if(paths, std::back_inserter(chosen), test);
      return chosen;
    };
    const auto is_rank = [](const fs::path& entry) {
      const std::string name = fs::weakly_canonical(entry).filename();
      return name.starts_with("rank_") && parse_integer(name.substr(5)) && fs::is_directory(entry);
    };
    if (const auto nodes = those(is_trace_folder); !nodes.empty() && nodes.size() == paths.size())
      return open_nodes(nodes);
    if (const auto sets = those([](auto& entry) { return entry.extension() == ".metadata"; });
        !sets.empty())
      return open_tfdbg2(sets);
    if (const auto ranks = those(is_rank); !ranks.empty()) return open_mindspore(ranks);
    if (is_rank(path) && exists(path / "execution_order")) return open_mindspore({&path, 1});
    const auto payloads = those([](auto& entry) { return entry.extension() == ".f32"; });
    payloads.empty() ? read_model_folder(path, paths, items) : read_stage_dumps(payloads, items);
  }
  return source_of(std::move(items));
}

}  // namespace

std::unique_ptr<Source> open_source(std::span<const fs::path> paths,
                                    const std::optional<RawLayout>& raw) {
  try {
    return paths.size() == 1 ? open_one(paths.front(), raw) : open_nodes(paths);
  } catch (const fs::filesystem_error& error) {
    throw_system_error("read", error.path1(), error.code().value());
  } catch (const std::bad_alloc&) {
    throw_system_error("open", paths.front(), ENOMEM);
  }
}

std::unique_ptr<Source> open_source(const fs::path& path, const std::optional<RawLayout>& raw) {
  return open_source({&path, 1}, raw);
}

}  // namespace tensorblame
