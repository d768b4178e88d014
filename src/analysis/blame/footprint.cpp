#include "analysis/blame/footprint.h"

#include <algorithm>

#include "analysis/blame/op_type.h"
#include "kernels/decode.h"

namespace tensorblame {
namespace {

constexpr std::int64_t all = -1;

Dims whole(const View& view) {
  Dims index = view.shape;
  std::ranges::fill(index, all);
  return index;
}

bool along(const Op& op, std::size_t axis) { return axis < 64 && (op.axes >> axis & 1) != 0; }

/// Aligns axes from the right. An axis that does not match is read whole.
Dims broadcast(const View& input, const View& output, const Dims& element) {
  Dims index = whole(input);
  for (std::size_t back = 1; back <= input.rank(); ++back) {
    const std::size_t axis = input.rank() - back;
    if (input.shape[axis] == 1) {
      index[axis] = 0;
    } else if (back <= output.rank() && input.shape[axis] == output.shape[output.rank() - back]) {
      index[axis] = element[output.rank() - back];
    }
  }
  return index;
}

/// Whether `where` or `masked_fill` took its value from this input.
bool is_selected(const Op& op, std::size_t input, const View& output, const Dims& element) {
  const auto is_condition = [](const Operand& x) {
    return x.buffer != nullptr && x.view.dtype == DType::boolean;
  };
  const auto condition = std::ranges::find_if(op.inputs, is_condition);
  if (condition == op.inputs.end() || op.inputs.size() != 3) return true;
  const View flag = select(condition->view, broadcast(condition->view, output, element));
  if (flag.size() != 1 || is_condition(op.inputs[input])) return true;
  const bool is_first_value = input == (condition == op.inputs.begin() ? 1U : 0U);
  const bool holds = read_element(flag, flag.bytes()) != 0;
  return is_first_value == (holds == (op.type->flow == Flow::where));
}

Dims row(const Op& op, const View& input, const View& output, const Dims& element) {
  Dims index = whole(input);
  const bool kept_axes = input.rank() == output.rank();
  const bool dropped_axes = input.rank() == output.rank() + std::popcount(op.axes);
  if (op.axes == 0 || input.shape != op.inputs[0].view.shape || !(kept_axes || dropped_axes)) {
    return index;
  }
  std::size_t next = 0;
  for (std::size_t axis = 0; axis < input.rank() && next < output.rank(); ++axis) {
    if (!along(op, axis) && input.shape[axis] == output.shape[next]) index[axis] = element[next];
    if (!along(op, axis) || kept_axes) ++next;
  }
  return index;
}

/// The factors are the last two tensors. Any before them is a bias.
Dims factor(const Op& op, std::size_t input, const View& output, const Dims& element) {
  const View& view = op.inputs[input].view;
  const auto later_tensors = std::ranges::count_if(
      op.inputs.subspan(input + 1), [](const Operand& x) { return x.buffer != nullptr; });
  Dims index = broadcast(view, output, element);
  if (later_tensors >= 2) return index;
  if (view.rank() < 2) return whole(view);
  index[view.rank() - (later_tensors == 1 ? 1 : 2)] = all;
  return index;
}

std::optional<Dims> piece(const Op& op, std::size_t input, const View& output, Dims element) {
  const View& view = op.inputs[input].view;
  const auto axis = static_cast<std::size_t>(std::countr_zero(op.axes));
  if (op.blind || view.rank() != output.rank() || axis >= view.rank()) return whole(view);
  for (const Operand& earlier : op.inputs.first(input)) {
    if (earlier.view.rank() == view.rank()) element[axis] -= earlier.view.shape[axis];
  }
  for (std::size_t i = 0; i < view.rank(); ++i) {
    if (element[i] < 0 || element[i] >= view.shape[i]) return std::nullopt;
  }
  return element;
}

}  // namespace

std::optional<Dims> footprint(const Op& op, std::size_t input, const View& output,
                              const Dims& element) {
  // With the values gone, it is not known which way a selection went.
  const bool selects_unseen =
      (op.type->flow == Flow::where || op.type->flow == Flow::masked_fill) &&
      std::ranges::any_of(
          op.inputs, [](const Operand& x) { return x.lost && x.view.dtype == DType::boolean; });
  const Flow flow = op.packed ? Flow::whole : selects_unseen ? Flow::elementwise : op.type->flow;
  if ((flow == Flow::where || flow == Flow::masked_fill) &&
      !is_selected(op, input, output, element)) {
    return std::nullopt;
  }
  if (op.inputs[input].buffer == nullptr) return Dims{};
  const View& view = op.inputs[input].view;
  switch (flow) {
    case Flow::whole: return whole(view);
    case Flow::rows: return row(op, view, output, element);
    case Flow::matmul: return factor(op, input, output, element);
    case Flow::concat: return piece(op, input, output, element);
    default: return broadcast(view, output, element);
  }
}

View select(const View& view, const Dims& footprint) {
  View part = view;
  for (std::size_t axis = 0; axis < view.rank(); ++axis) {
    if (footprint[axis] == all) continue;
    part.data = part.bytes() + footprint[axis] * view.strides[axis];
    part.shape[axis] = 1;
  }
  return part;
}

}  // namespace tensorblame
