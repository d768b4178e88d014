// Turns PyTorch's tensors into the recorder's operands.
#pragma once

#include <ATen/core/Tensor.h>

#include "tensorblame/recorder.h"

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

/// "tensors on the meta device", for one that `describe` cannot read.
const Name* unreadable_kind(const at::TensorBase& tensor);
const Name* hidden_tensors();

/// A whole storage, in the dtype that it was last written as. False if it was never seen.
bool describe(c10::StorageImpl* storage, Operand& operand);

bool shares_storage(const at::TensorBase& a, const at::TensorBase& b);

/// Whether the tensor's memory is no longer where it was when it was described.
bool has_moved(const at::TensorBase& tensor, const Operand& operand);

/// Whether an op has been seen to write this tensor's storage, in this tensor's dtype.
bool was_written(const at::TensorBase& tensor, bool allocating_counts);

/// A parameter keeps its name when it moves to new storage, as in `model.half()`.
void name_tensor(const at::TensorBase& tensor, const Name* name, Role role);

/// The size of all the storages that are alive and have been seen.
std::int64_t live_bytes();

/// While one of these lives, the buffers of freed storages stay valid.
class KeepBuffers {
 public:
  KeepBuffers();
  ~KeepBuffers();
  KeepBuffers(const KeepBuffers&) = delete;
  KeepBuffers& operator=(const KeepBuffers&) = delete;
};

/// After ops have gone unseen, what was known of each buffer no longer holds.
enum class Staleness : std::uint8_t {
  none,
  steps,  ///< Some were skipped. The masks and placeholders that it held are likely still there.
  recording,  ///< It has ended.
};
void forget_buffers(Staleness staleness);

}  // namespace tensorblame::pytorch
