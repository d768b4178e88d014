// Reads a model's folder: the weights in it and in its subfolders, and a list of what was not read.
#pragma once

#include <functional>

#include "formats/readers.h"

namespace tensorblame {

using Opener = std::function<std::unique_ptr<Source>()>;

/// Empty unless a folder with these entries is a trace or a dump, which is a source by itself.
using FindRecording =
    std::function<Opener(const std::filesystem::path&, std::span<const std::filesystem::path>)>;

/// The names of tensors in a subfolder start with its path. Throws if it finds no tensor file.
void read_model_folder(const std::filesystem::path& folder, const FindRecording& find_recording,
                       Items& items);

/// Lists an entry of a folder as skipped, unless it is hidden or of a kind that holds no tensors.
void list_as_unread(const std::filesystem::path& path, const std::string& name, Items& items);

}  // namespace tensorblame
