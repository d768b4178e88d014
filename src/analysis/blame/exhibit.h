#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "source/finding.h"
#include "tensorblame/tensor.h"

namespace tensorblame {

/// The call at which a NaN or Inf was born, held in memory in case it proves harmful.
struct Exhibit {
  struct Input {
    DType dtype;
    Dims shape;
    std::optional<Tensor> values;  ///< Empty if the op had overwritten them.
  };

  std::string call;
  std::vector<Input> inputs;
  bool is_narrowed = false;
  std::int64_t bytes = 0;
};

/// Inputs of over `most_bytes` are narrowed to what the first bad element was computed from. Null
/// if that is still too much, or the op cannot be called again.
std::shared_ptr<const Exhibit> make_exhibit(const Op& op, const Hop& birth,
                                            std::int64_t most_bytes);

}  // namespace tensorblame
