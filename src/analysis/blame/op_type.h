#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tensor/words.h"
#include "tensorblame/event.h"

namespace tensorblame {

/// Which input elements an output element is computed from.
enum class Flow : std::uint8_t {
  whole,        ///< Any of them, as far as is known.
  elementwise,  ///< Those at the same index, with broadcasting.
  where,        ///< As elementwise, but a true condition takes the first value, else the second.
  masked_fill,  ///< As elementwise, but a true condition takes the second value, else the first.
  rows,         ///< Those along `Op::axes`.
  matmul,       ///< A row of the left factor and a column of the right.
  concat,       ///< One element of one input, laid end to end along `Op::axes`.
};

/// What an op does with a NaN or Inf that it reads.
enum class Effect : std::uint8_t {
  maps,         ///< Computes with it. A mask is still a mask afterwards.
  moves,        ///< Copies, casts, selects or fills.
  accumulates,  ///< Mixes it into other elements, which no mask is meant for.
  chooses,      ///< Picks an index by comparing with it.
  allocates,
  imports,
  exports,
  unscales,  ///< A loss scaler's check of the gradients.
  opaque,
};

/// How an op turns floats into integers, after which a NaN among them is no longer to be seen.
enum class Conversion : std::uint8_t {
  none,
  index,   ///< Its output may serve as an index.
  status,  ///< Its last output is an error code, and 0 for success.
};

struct OpType {
  const Name* name;
  std::string stem;
  Flow flow;
  Effect effect;
  bool later_outputs_are_scratch = false;
  bool rejects_non_finite = false;
  Conversion conversion = Conversion::none;
};

/// An op's name without its namespace, case and decoration: "aten::_foreach_div_" gives "div".
std::string op_stem(std::string_view name);

}  // namespace tensorblame
