// What the hook needs to know about each of PyTorch's operators, read once from its schema.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "tensorblame/event.h"

namespace tensorblame::pytorch {

enum class Use : std::uint8_t {
  none,
  read,
  written,
  updated,
  statistic,  ///< Updated when the op is training, although the schema does not say so.
  axes,
  training_flag,
  trailing_axes,  ///< A shape whose length is the number of axes that the op works along.
};

struct Parameter {
  std::string_view name;  ///< Never freed.
  Use use = Use::none;
  bool is_required = false;
};

struct Operator {
  std::string name;
  std::string overload;
  std::vector<Parameter> parameters;
  std::vector<bool> returns_new_tensor;
  bool is_builtin = false;
  bool per_index = false;  ///< It takes lists, and stands for one op on each index of them.
  bool has_statistics = false;
  bool allocates = false;
  bool imports = false;              ///< It brings in memory that was filled outside PyTorch.
  bool self_scaled_by_beta = false;  ///< With beta=0, `self` is not read.
  bool only_checks = false;          ///< It computes nothing, and is recorded only if it fails.
  bool runs_on_all_threads = false;  ///< On a large dense tensor, it is sure to.
  OpHint hint = OpHint::none;
  std::atomic<bool> is_retired = false;  ///< Its extension has withdrawn it.

  /// Made on first use, so that a trace holds the names of only the ops that ran.
  const OpType* type() const;

 private:
  mutable std::atomic<const OpType*> type_ = nullptr;
};

/// False for views and bookkeeping, and for composites, which are recorded as the ops they call.
bool changes_values(const c10::OperatorHandle& handle);

std::shared_ptr<Operator> study(const c10::OperatorHandle& handle);

}  // namespace tensorblame::pytorch
