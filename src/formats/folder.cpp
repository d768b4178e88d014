#include "formats/folder.h"

#include <deque>
#include <set>

#include "formats/foreign.h"
#include "formats/model_files.h"
#include "tensor/words.h"

namespace tensorblame {
namespace fs = std::filesystem;
namespace {

/// Limits on the walk. docs/formats.md states them.
constexpr int deepest_subfolder = 8;
constexpr std::size_t most_entries_in_subfolders = 100'000;

bool is_hidden(const fs::path& path) { return path.filename().string().starts_with('.'); }

bool leads_to_folder(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(path, error);
}

bool lies_within(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

class FolderReader {
 public:
  FolderReader(const fs::path& root, const FindRecording& find_recording, Items& items)
      : root_(canonical(root)), find_recording_(find_recording), items_(items) {
    // Breadth first, so that the limit on entries cuts off the deepest folders.
    const Folder top{root};
    for (read(top, list_folder(root)); !waiting_.empty(); waiting_.pop_front())
      enter(waiting_.front());
    // Only now is it known which files others have named, as ONNX names its external data.
    for (const auto& [path, name] : files_) {
      if (!InputFile::was_opened(path, first_opening_)) list_as_unread(path, name, items_);
    }
  }

  bool found_weights() const { return found_weights_; }

 private:
  struct Folder {
    fs::path path;
    std::string prefix;  ///< Of the names in it: nothing, or its path from the root and a slash.
    int depth = 0;
    const ModelFormat* format_above = nullptr;  ///< Of the nearest folder above that has weights.
  };

  void enter(const Folder& folder) {
    if (const std::string_view reason = reason_to_pass(folder); !reason.empty())
      return items_.push_back(skipped_item(folder.prefix, std::string(reason)));
    std::vector<fs::path> paths;
    try {
      paths = list_folder(folder.path);
    } catch (const Error& error) {
      return items_.push_back(skipped_item(folder.prefix, error.what()));
    }
    entries_ += paths.size();
    if (find_recording_(folder.path, paths))
      return items_.push_back(skipped_item(folder.prefix, "a trace or dump: name it to read it"));
    read(folder, paths);
  }

  std::string_view reason_to_pass(const Folder& folder) {
    if (folder.depth > deepest_subfolder || entries_ > most_entries_in_subfolders)
      return "past the limit on subfolders: name it to read it";
    std::error_code error;
    if (exists(folder.path / "pyvenv.cfg", error)) return "a Python environment";
    const fs::path target = canonical(folder.path, error);
    // What lies in the root is read by its own name, and what holds the root would loop.
    const bool leads_back = is_symlink(folder.path, error) &&
                            (lies_within(target, root_) || lies_within(root_, target));
    if (leads_back || !entered_.insert(target).second)
      return "a link to a folder that is read by another name, or that holds this one";
    return "";
  }

  void read(const Folder& folder, std::span<const fs::path> paths) {
    std::vector<fs::path> files;
    std::ranges::remove_copy_if(paths, std::back_inserter(files), leads_to_folder);
    const std::size_t first = items_.size();
    const ModelFormat* format = read_model_files(files, folder.format_above, items_);
    prefix_names(items_, first, folder.prefix);
    for (Item& item : std::span(items_).subspan(first))
      item.is_optional = folder.format_above != nullptr;
    found_weights_ |= format != nullptr;
    for (const fs::path& path : paths) {
      const std::string name = folder.prefix + path.filename().string();
      if (!leads_to_folder(path)) {
        files_.emplace_back(path, name);
      } else if (!is_hidden(path) && path.filename() != "__pycache__") {
        waiting_.push_back(
            {path, name + "/", folder.depth + 1, format != nullptr ? format : folder.format_above});
      }
    }
  }

  fs::path root_;
  const FindRecording& find_recording_;
  Items& items_;
  std::uint64_t first_opening_ = InputFile::openings();
  std::deque<Folder> waiting_;
  std::set<fs::path> entered_;
  std::vector<std::pair<fs::path, std::string>> files_;  ///< All that were met, with their names.
  std::size_t entries_ = 0;
  bool found_weights_ = false;
};

}  // namespace

void read_model_folder(const fs::path& folder, const FindRecording& find_recording, Items& items) {
  if (FolderReader(folder, find_recording, items).found_weights()) return;
  // A file in a format that we know of says the most about what the folder is.
  const auto is_named = [](const Item& item) { return item.skipped.starts_with("this is "); };
  auto telling = std::ranges::find_if(items, is_named);
  if (telling == items.end()) telling = items.begin();
  throw Error(fmt::format(
      "{}: this folder holds no trace, dump or tensor file{}", folder.string(),
      items.empty() ? "" : fmt::format(" that is read; {}: {}", telling->name, telling->skipped)));
}

void list_as_unread(const fs::path& path, const std::string& name, Items& items) {
  const std::string extension = extension_of(path);
  if (is_hidden(path) || is_one_of(path.filename().string(), "LICENSE NOTICE README Makefile") ||
      is_one_of(
          extension,
          ".json .jsonl .yaml .yml .toml .xml .cfg .txt .md .log .py .sh .ipynb .jinja .model "
          ".tiktoken .html .pdf .png .jpg .jpeg .gif .svg .webp"))
    return;
  std::string reason = foreign_format_by_name(path);
  if (leads_to_folder(path)) {
    reason = "a folder: name it to read it";
  } else if (is_part_of_distributed_checkpoint(path)) {
    reason = "the checkpoint's metadata puts no values in it";
  } else if (reason.empty() && (holds_weights({&path, 1}) || extension == ".bin")) {
    reason = "another file in the folder: name it to read it";
  } else if (reason.empty()) {
    reason = "it is not named as a tensor file is: if it is one, name it to read it";
  }
  items.push_back(skipped_item(name, reason));
}

}  // namespace tensorblame
