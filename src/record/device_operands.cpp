#include "record/device_operands.h"

#include <algorithm>

#include "analysis/blame/taint.h"
#include "kernels/cuda/backend.h"
#include "kernels/cuda/device.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

constexpr std::int64_t largest_brought = 256 << 20;

}  // namespace

bool touches_device(const Op& op) {
  return std::ranges::any_of(op.inputs, is_on_device) ||
         std::ranges::any_of(op.outputs, is_on_device);
}

bool writes_to_one_stream(const Op& op) {
  // A collective must not hold up the host, so it waits its turn although it writes nothing yet.
  if (op.shipment != nullptr && op.outputs.empty()) return is_on_device(op.inputs.front());
  return !op.outputs.empty() && std::ranges::all_of(op.outputs, [&](const Operand& output) {
    return is_on_device(output) &&
           cuda::Stream::of(output.view) == cuda::Stream::of(op.outputs.front().view);
  });
}

void wait_for_inputs(Op& op) {
  for (Operand& input : op.inputs) {
    try {
      if (is_on_device(input)) cuda::backend().wait(cuda::Stream::of(input.view));
    } catch (const Error&) {
      if (!op.failed) throw;
      input.lost = true;  // The op took the GPU down with it.
    }
  }
}

void bring_or_lose(Operand& operand, bool needed) {
  if (!is_on_device(operand)) return;
  const Extent extent = extent_of(operand);
  operand.lost |=
      !needed || operand.access == Access::allocated || extent.end - extent.begin > largest_brought;
  if (operand.lost) return;
  cuda::HostCopy copy(operand.view);
  operand.backup = std::move(copy.bytes);
  operand.base = operand.backup.data() - extent.begin;
  operand.view = copy.view;
}

}  // namespace tensorblame
