// Turns PyTorch's tensors into the recorder's operands.
#pragma once

#include <ATen/core/Tensor.h>

#include "buffers.h"

namespace tensorblame::pytorch {

enum class Readable : std::uint8_t {
  no,
  yes,
  packed,  ///< Only as the bare values of a sparse or nested tensor.
};

/// Whether the tensor stands for others: a subclass, or a wrapper of vmap, grad or functionalize.
bool is_wrapper(const at::TensorBase& tensor);

/// Fills in the operand's buffer and view. It never calls an op, copies or throws.
Readable describe(const at::TensorBase& tensor, Operand& operand);

struct Unreadable {
  const Name* what = nullptr;  ///< Such as "tensors on the meta device".
  Missed missed = Missed::op;
  bool is_meta = false;
};

/// For a tensor that `describe` cannot read.
Unreadable why_unreadable(const at::TensorBase& tensor);
Unreadable hidden_tensors();

/// A whole storage, in the dtype that it was last written as. False if it was never seen.
bool describe(c10::StorageImpl* storage, Operand& operand);

bool shares_storage(const at::TensorBase& a, const at::TensorBase& b);

/// Whether the tensor's memory is no longer where it was when it was described.
bool has_moved(const at::TensorBase& tensor, const Operand& operand);

/// Whether an op has been seen to write this tensor's storage, in this tensor's dtype.
bool was_written(const at::TensorBase& tensor, bool allocating_counts);

/// A parameter keeps its name when it moves to new storage, as in `model.half()`.
void name_tensor(const at::TensorBase& tensor, const Name* name, Role role);

}  // namespace tensorblame::pytorch
