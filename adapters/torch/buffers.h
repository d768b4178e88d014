// Keeps the recorder's buffer for each of PyTorch's live storages.
#pragma once

#include <ATen/core/Tensor.h>

#include "tensorblame/recorder.h"

namespace tensorblame::pytorch {

/// Points the operand at the storage's buffer, which is made on first sight.
void attach_buffer(const at::TensorBase& tensor, c10::StorageImpl* storage, Operand& operand);
bool attach_buffer_if_known(c10::StorageImpl* storage, Operand& operand);

/// Whatever storage the tensor has from now on is a weight of this name.
void name_parameter(const c10::TensorImpl* tensor, const Name* name);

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
