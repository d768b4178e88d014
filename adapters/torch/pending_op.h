#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "tensorblame/recorder.h"
#include "tensors.h"

namespace tensorblame::pytorch {

/// Python numbers reach an op as tensors of this sort.
std::optional<double> wrapped_number(const at::TensorBase& tensor);

/// One op between its start and its end. It is reused, so that it stops allocating. It only points
/// at the tensors that it is given.
class PendingOp {
 public:
  void begin(const OpType* type, const Place& place);

  void read(const at::TensorBase& tensor, std::string_view argument, Access access = Access::read);
  void read_constant(double value, std::string_view argument);
  void will_write(const at::TensorBase& tensor, std::string_view argument, Access access);

  /// Call last before the op runs.
  void prepare();

  void returned(const at::TensorBase& tensor, Access access);

  /// Drops the outputs that an op after `index` has computed. Returns whether any are left.
  bool keep_outputs_unwritten_since(std::uint64_t index);

  /// Records the op, or that it could not be observed.
  void finish(std::int64_t start, std::int64_t duration, bool failed);

  /// Lets the inputs be freed early. They must have been prepared as an opaque op's.
  void release_inputs() { held_.clear(); }

  /// Its number among the tensors that are read, if it is one.
  std::optional<std::size_t> slot_of(const at::TensorBase& tensor) const;
  bool has_outputs() const { return !written_.empty(); }
  std::int64_t first_rank() const {
    return input_count_ > 0 ? static_cast<std::int64_t>(inputs_[0].view.rank()) : 0;
  }

  Op op;
  std::string call;

 private:
  struct Output {
    const at::TensorBase* tensor;
    std::string_view argument;
    Access access;
  };

  Operand& next(std::vector<Operand>& operands, std::size_t& used, std::string_view argument,
                Access access);
  bool resolve(const at::TensorBase& tensor, Operand& operand);

  std::vector<Operand> inputs_;
  std::size_t input_count_ = 0;
  std::vector<Operand> outputs_;
  std::vector<Output> written_;
  std::vector<std::pair<std::size_t, const at::TensorBase*>>
      held_;  ///< Each input's index and tensor.
  std::optional<Unreadable> unreadable_;
  bool updates_ = false;
};

}  // namespace tensorblame::pytorch
