#pragma once

namespace tensorblame::cli {

/// Has the programs that this process starts load the ggml adapter ahead of ggml itself.
void preload_ggml_adapter();

}  // namespace tensorblame::cli
