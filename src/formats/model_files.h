// Chooses and reads the weights among the files of one folder. A model often comes in several
// formats at once, and only one of them is read.
#pragma once

#include "formats/readers.h"

namespace tensorblame {

struct ModelFormat;

/// Whether any of these is named as a file of tensors is.
bool holds_weights(std::span<const std::filesystem::path> paths);

/// Returns the format that it read, or null for none. `above` is that of the weights in an
/// enclosing folder, if there are any.
const ModelFormat* read_model_files(std::span<const std::filesystem::path> files,
                                    const ModelFormat* above, Items& items);

}  // namespace tensorblame
