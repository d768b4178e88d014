#include "formats/open.h"

#include "formats/folder.h"
#include "formats/model_files.h"
#include "formats/pytorch/checkpoint.h"
#include "formats/readers.h"
#include "source/trace.h"
#include "source/trace_folder.h"
#include "tensor/words.h"

namespace tensorblame {
namespace fs = std::filesystem;
namespace {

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

/// Empty unless the folder is a trace or another tool's dump. `paths` are its entries.
Opener opener_of_recording(const fs::path& folder, std::span<const fs::path> paths) {
  std::error_code error;
  // Trainers link "latest" to a checkpoint, as we do to a trace.
  const fs::path latest = folder / "latest";
  const bool holds_runs =
      fs::is_symlink(latest, error) && (is_trace_folder(latest) || !fs::exists(latest, error));
  if (is_trace_folder(folder) || holds_runs)
    return [=] { return source_of(std::make_shared<Trace>(Trace::open(folder))); };
  const auto those = [&](auto test) {
    std::vector<fs::path> chosen;
    std::ranges::copy_if(paths, std::back_inserter(chosen), test);
    return chosen;
  };
  const auto is_rank = [](const fs::path& entry) {
    std::error_code error;
    const std::string name = fs::weakly_canonical(entry, error).filename();
    return name.starts_with("rank_") && parse_integer(name.substr(5)) &&
           fs::is_directory(entry, error) && !holds_weights(list_folder(entry));
  };
  const auto starts_event_set = [](const fs::path& entry) {
    return entry.extension() == ".metadata" && !is_part_of_distributed_checkpoint(entry);
  };
  if (const auto nodes = those(is_trace_folder); !nodes.empty() && nodes.size() == paths.size())
    return [=] { return open_nodes(nodes); };
  if (const auto sets = those(starts_event_set); !sets.empty())
    return [=] { return open_tfdbg2(sets); };
  if (const auto ranks = those(is_rank); !ranks.empty())
    return [=] { return open_mindspore(ranks); };
  if (is_rank(folder) && exists(folder / "execution_order"))
    return [=] { return open_mindspore({&folder, 1}); };
  const auto is_payload = [](const fs::path& entry) { return entry.extension() == ".f32"; };
  const auto payloads = those(is_payload);
  if (payloads.empty()) return {};
  return [payloads, others = those(std::not_fn(is_payload))] {
    Items items;
    read_stage_dumps(payloads, items);
    for (const fs::path& path : others) list_as_unread(path, path.filename(), items);
    return source_of(std::move(items));
  };
}

std::unique_ptr<Source> open_one(const fs::path& path, const std::optional<RawLayout>& raw) {
  Items items;
  std::error_code error;
  if (raw) {
    read_raw(path, *raw, items);
  } else if (!fs::is_directory(path, error)) {
    read_tensor_file(path, items);
  } else if (const Opener open = opener_of_recording(path, list_folder(path))) {
    return open();
  } else {
    read_model_folder(path, opener_of_recording, items);
  }
  // A report shows the first few entries that were skipped, and those should be the ones to matter.
  std::ranges::stable_partition(items, std::not_fn(is_setting));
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
