// What the hook needs to know about each of PyTorch's operators, read once from its schema.
#pragma once

#include <ATen/record_function.h>

#include <string>
#include <vector>

#include "tensorblame/event.h"

namespace tensorblame::pytorch {

enum class Treatment : std::uint8_t {
  ignored,    ///< A view, or bookkeeping. No value changes.
  leaf,       ///< Recorded. The ops that it calls are its own business.
  composite,  ///< Only the ops that it calls are recorded, as autograd sees them.
  custom,     ///< An extension's op: what it calls is recorded, and then what else it wrote.
};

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
  std::string_view name;
  Use use = Use::none;
};

struct Operator {
  const OpType* type = nullptr;
  std::string name;
  Treatment treatment = Treatment::leaf;
  std::vector<Parameter> parameters;
  std::vector<bool> returns_new_tensor;
  bool per_index = false;      ///< It takes lists, and stands for one op on each index of them.
  bool has_autocast = false;   ///< Under autocast it casts its inputs and calls itself again.
  bool has_statistics = false;
  bool allocates = false;
  bool imports = false;        ///< It brings in memory that was filled outside PyTorch.
  bool exports = false;        ///< It hands values to Python.
  bool is_builtin = false;
  bool self_scaled_by_beta = false;  ///< With beta=0, `self` is not read.
};

/// Null if the event is not an operator call.
const Operator* operator_of(const at::RecordFunction& event);

}  // namespace tensorblame::pytorch
