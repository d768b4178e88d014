#include "kernels/cuda/backend.h"

namespace tensorblame::cuda {

Backend* built_backend() { return nullptr; }

}  // namespace tensorblame::cuda
