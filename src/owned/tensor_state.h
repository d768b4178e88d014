#pragma once

#include "tensorblame/tensor.h"

namespace tensorblame {

struct Tensor::State {
  std::shared_ptr<const void> owner;
  View view;  ///< For a sparse tensor, its stored values as rank 1.
  bool writable = false;

  struct Sparse {
    Dims shape;
    std::vector<std::int64_t> positions;  ///< Row-major and rising, one for each stored value.
  };
  std::optional<Sparse> sparse;

  bool has_had_gradient = false;
  ~State();
};

}  // namespace tensorblame
