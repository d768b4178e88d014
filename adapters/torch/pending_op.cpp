#include "pending_op.h"

#include <c10/core/GradMode.h>

#include "places.h"
#include "tensors.h"
#include "thread_team.h"

namespace tensorblame::pytorch {

namespace {

/// Attention on a GPU returns its seed on the CPU. Recording that would mean waiting for the
/// stream.
bool is_random_state(const Operand& output, const Operand& first) {
  return !first.view.device.is_cpu() && output.view.device.is_cpu() && !is_float(output.view.dtype);
}

/// Libraries lay a model out on the meta device before they load it, which computes nothing.
bool only_builds_a_model(const Unreadable& tensor, const Place& place) {
  return tensor.is_meta && place.detail != nullptr && place.module == nullptr;
}

}  // namespace

std::optional<double> wrapped_number(const at::TensorBase& tensor) {
  if (!tensor.unsafeGetTensorImpl()->is_wrapped_number() || is_wrapper(tensor)) return std::nullopt;
  if (tensor._is_zerotensor() || !tensor.is_cpu()) return 0;
  const void* data = tensor.const_data_ptr();
  switch (tensor.scalar_type()) {
    case at::kDouble: return *static_cast<const double*>(data);
    case at::kLong: return static_cast<double>(*static_cast<const std::int64_t*>(data));
    default: return std::nullopt;
  }
}

void PendingOp::begin(const OpType* type, const Place& place) {
  op = {.type = type, .place = place};
  op.outside_autograd = place.module == nullptr && !c10::GradMode::is_enabled();
  input_count_ = 0;
  held_.clear();
  written_.clear();
  unreadable_.reset();
  updates_ = false;
}

Operand& PendingOp::next(std::vector<Operand>& operands, std::size_t& used,
                         std::string_view argument, Access access) {
  if (used == operands.size()) operands.emplace_back();
  Operand& operand = operands[used++];
  operand.buffer = nullptr;
  operand.argument = argument;
  operand.access = access;
  operand.lost = false;
  return operand;
}

bool PendingOp::resolve(const at::TensorBase& tensor, Operand& operand) {
  const Readable readable = describe(tensor, operand);
  op.packed |= readable == Readable::packed;
  if (readable == Readable::no) unreadable_ = why_unreadable(tensor);
  return readable != Readable::no;
}

void PendingOp::read(const at::TensorBase& tensor, std::string_view argument, Access access) {
  if (!tensor.defined()) return;
  if (tensor._is_zerotensor()) return read_constant(0, argument);
  if (const auto number = wrapped_number(tensor)) return read_constant(*number, argument);
  if (resolve(tensor, next(inputs_, input_count_, argument, access))) {
    held_.emplace_back(input_count_ - 1, &tensor);
    updates_ |= access == Access::updated;
  } else {
    --input_count_;
    op.blind = true;
  }
}

std::optional<std::size_t> PendingOp::slot_of(const at::TensorBase& tensor) const {
  const auto found = std::ranges::find_if(held_, [&](auto held) { return held.second == &tensor; });
  return found != held_.end() ? std::optional(found - held_.begin()) : std::nullopt;
}

void PendingOp::read_constant(double value, std::string_view argument) {
  next(inputs_, input_count_, argument, Access::read).constant = value;
}

void PendingOp::will_write(const at::TensorBase& tensor, std::string_view argument, Access access) {
  if (!tensor.defined()) return;
  if (access == Access::updated) read(tensor, argument, access);
  written_.push_back({&tensor, argument, access});
}

void PendingOp::prepare() {
  op.inputs = {inputs_.data(), input_count_};
  if (written_.empty() && !is_opaque(*op.type)) return;
  // An out= tensor that is also an input is updated in place, and may even be reallocated. So is
  // the other operand of `x.div_(x)`.
  for (const auto& [index, input] : held_) {
    for (const Output& output : written_) {
      if (!shares_storage(*input, *output.tensor)) continue;
      if (output.access != Access::written &&
          input->storage_offset() != output.tensor->storage_offset())
        continue;
      inputs_[index].access = Access::updated;
      updates_ = true;
    }
  }
  if (updates_ || is_opaque(*op.type)) recorder::prepare(op);
}

void PendingOp::returned(const at::TensorBase& tensor, Access access) {
  if (!tensor.defined() || tensor._is_zerotensor()) return;
  // Some ops return an input, or a view of one, although their schema promises a new tensor.
  for (const auto& [index, input] : held_) {
    if (shares_storage(*input, tensor)) return;
  }
  written_.push_back({&tensor, "result", access});
}

bool PendingOp::keep_outputs_unwritten_since(std::uint64_t index) {
  std::erase_if(written_, [&](const Output& output) {
    Operand operand;
    if (describe(*output.tensor, operand) == Readable::no) return recorder::latest_op() > index;
    const Buffer buffer = recorder::snapshot(*operand.buffer);
    return buffer.writer.op > index && !buffer.blank;
  });
  return !written_.empty();
}

void PendingOp::finish(std::int64_t start, std::int64_t duration, bool failed) {
  if (failed) written_.clear();
  std::size_t output_count = 0;
  for (const Output& output : written_) {
    Operand& operand = next(outputs_, output_count, output.argument, output.access);
    if (!resolve(*output.tensor, operand) || is_random_state(operand, outputs_.front())) {
      --output_count;
    } else if (output.argument.starts_with("running_")) {
      recorder::label(*operand.buffer, Role::statistic, nullptr);
    } else if (output.argument != "result" && output.tensor->requires_grad() &&
               output.tensor->is_leaf() && !output.tensor->is_view()) {
      recorder::label(*operand.buffer, Role::weight, nullptr);
    }
  }
  // Another thread, or the op itself, may have resized an input's storage or swapped its values.
  for (const auto& [index, input] : held_) {
    Operand& operand = inputs_[index];
    if (operand.access == Access::read) operand.lost |= has_moved(*input, operand);
  }
  if (unreadable_ && !only_builds_a_model(*unreadable_, op.place)) {
    // Allocating and initialising in place is how a model is laid out, and is none of its work.
    const bool computes = op.blind && !written_.empty() && written_[0].access == Access::written;
    if (unreadable_->missed == Missed::op && !computes) unreadable_->missed = Missed::detail;
    note_unreadable(*unreadable_, op.place.site);
  }
  if (!unreadable_ || output_count > 0) {
    op.outputs = {outputs_.data(), output_count};
    op.start = start;
    op.duration = duration;
    op.failed = failed;
    op.threads = intra_op_threads();
    recorder::record(op);
  }
  for (Operand& output : std::span(outputs_).first(output_count)) {
    if (output.owner != nullptr) output = {};
  }
  for (Operand& input : op.inputs) {
    if (input.backup.capacity() > 64 << 10) input.backup = std::vector<std::byte>();
  }
}

}  // namespace tensorblame::pytorch
