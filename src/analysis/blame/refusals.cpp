#include "analysis/blame/refusals.h"

#include "analysis/blame/attribution.h"
#include "analysis/blame/op_type.h"
#include "kernels/summarize.h"

namespace tensorblame {
namespace {

bool is_integer(const Operand& operand) {
  return operand.buffer != nullptr && !can_be_non_finite(operand.view.dtype) &&
         operand.view.dtype != DType::boolean;
}

/// A cast gives the lowest or highest integer of 32 or 64 bits, which no real index comes near.
bool holds_failed_cast(const Operand& integers) {
  if (integers.lost) return false;
  const double peak = summarize_unlocated(integers.view).abs_max();
  return peak >= (itemsize(integers.view.dtype) == 8 ? 0x1p62 : 0x1p30);
}

/// An op may also fail for another reason, such as a wrong shape.
bool may_be_refused(const Op& op, const Operand& integers) {
  return op.type->effect == Effect::exports || op.type->stem == "bincount" ||
         is_one_of(integers.argument, "index indices info offsets repeats target targets");
}

}  // namespace

void Refusals::note_conversion(const Op& op) {
  if (op.outputs.empty() || !is_integer(op.outputs.back())) return;
  const bool is_status = op.type->conversion == Conversion::status;
  if (op.type->conversion == Conversion::none ||
      (is_status && op.outputs.back().summary.abs_max() == 0))
    return;
  std::optional<Culprit> found;
  for (const Operand& input : op.inputs) {
    if (input.buffer == nullptr || input.buffer->taint == nullptr) continue;
    for_each_lineage(input, input.view, any_kind, [&](const Lineage& lineage, Kind kind) {
      if (!found || is_more_suspect(*lineage->origin, *found->lineage->origin))
        found = {lineage, kind, op.type->name, op.index, is_status};
    });
  }
  if (found) latest_ = std::move(found);
}

std::optional<Refusals::Culprit> Refusals::culprit_among_inputs(const Op& op) const {
  if (!latest_) return std::nullopt;
  const auto shows_it = [&](const Operand& input) {
    return is_integer(input) && may_be_refused(op, input) &&
           (input.buffer->writer.op == latest_->op_index || holds_failed_cast(input));
  };
  return std::ranges::any_of(op.inputs, shows_it) ? latest_ : std::nullopt;
}

}  // namespace tensorblame
