#include "record/keeper.h"

#include <atomic>

#include "analysis/blame/op_type.h"
#include "analysis/blame/taint.h"
#include "analysis/selection.h"
#include "kernels/convert.h"
#include "kernels/quantised.h"
#include "source/tensor_names.h"

namespace tensorblame {
namespace {

using recorder::Level;

KeptTensor describe(const Operand& operand) {
  const View& view = operand.view;
  KeptTensor kept{.name = operand.buffer->name,
                  .role = operand.buffer->role,
                  .value = {view.dtype, view.shape},
                  .quantised = operand.quantised,
                  .offset = view.bytes() - operand.base,
                  .strides = view.strides};
  if (const QuantisedType* type = quantised_type(operand.quantised)) {
    std::int64_t& row = kept.value.shape[view.rank() - 1];
    row = row / type->bytes * type->weights;
    kept.value.dtype = DType::float32;
  }
  return kept;
}

bool is_same_view(const KeptTensor& a, const KeptTensor& b) {
  return a.offset == b.offset && a.value.dtype == b.value.dtype && a.value.shape == b.value.shape &&
         a.strides == b.strides;
}

}  // namespace

Keeper::Keeper(const recorder::Settings& settings) : level_(settings.level) {
  static std::atomic<std::uint64_t> keepers = 0;
  id_ = ++keepers;
  const auto& [names, op, steps] = settings.keep;
  if (!names.empty() || !op.empty() || !steps.empty())
    filter_ = make_filter({.names = names, .steps = steps, .op = op});
}

bool Keeper::is_wanted(const Op& op, std::size_t slot) const {
  return !filter_ || filter_({.name = op_output_name(op.type->name, op.place, slot),
                              .step = op.step,
                              .op = std::string(text_of(known_as(op.type->name, op.place)))});
}

KeptBuffer& Keeper::state_of(Buffer& buffer) const {
  if (buffer.kept == nullptr) buffer.kept = std::make_shared<KeptBuffer>();
  if (buffer.kept->keeper != id_ || buffer.kept->writer != buffer.writer)
    *buffer.kept = {id_, buffer.writer};
  return *buffer.kept;
}

/// What an op wrote is found through that op. A replay needs more: what no one kept op wrote whole.
bool Keeper::needs_own_copy(const Op& op, const Operand& input) const {
  if (input.buffer->writer.op == 0) return level_ == Level::values || input.quantised == 0;
  // A loader only maps a weight's buffer, or fills it as bytes.
  const bool is_loaded = input.buffer->role == Role::weight &&
                         (input.buffer->blank || input.buffer->dtype != input.view.dtype);
  if (level_ != Level::values || op.call.empty()) return is_loaded && input.quantised == 0;
  const auto& whole_as = state_of(*input.buffer).whole_as;
  const auto real = [](DType dtype) { return is_complex(dtype) ? complex_part(dtype) : dtype; };
  return !whole_as || real(*whole_as) != real(input.view.dtype);
}

void Keeper::add_contents(const View& view, Threads threads, KeptTensor& kept,
                          StreamWriter& writer) const {
  if (level_ == Level::sketch) {
    const Sketch buckets = sketch(view, threads);
    kept.sketch.assign(reinterpret_cast<const char*>(buckets.data()), sizeof buckets);
    return;
  }
  // As it lies in memory if that has no gaps, so that a weight and its transpose are stored once.
  const View stored = in_memory_order(view);
  const bool in_place = stored.is_dense() && !view.byte_swapped && view.device.is_cpu();
  const std::optional<Tensor> copy = in_place ? std::nullopt : std::optional(Tensor::copy_of(view));
  const View& source = copy ? copy->view() : stored;
  kept.blob = writer.store({source.bytes(), std::size_t(source.size() * itemsize(view.dtype))});
  kept.blob_strides = copy ? source.strides : view.strides;
}

std::optional<KeptTensor> Keeper::keep_input(const Op& op, const Operand& input,
                                             StreamWriter& writer) {
  KeptTensor kept = describe(input);
  if (!needs_own_copy(op, input)) {
    const bool is_worth_naming = kept.role == Role::weight && op.place.phase == Phase::forward;
    return !op.call.empty() || is_worth_naming ? std::optional(kept) : std::nullopt;
  }
  std::vector<KeptTensor>& reads = state_of(*input.buffer).reads;
  const auto known = std::ranges::find_if(reads, [&](auto& x) { return is_same_view(x, kept); });
  if (known != reads.end()) return *known;
  if (input.lost) return std::nullopt;
  const View& view = input.view;
  add_contents(level_ == Level::sketch ? in_memory_order(view) : view, op.threads, kept, writer);
  if (level_ == Level::sketch) kept.value.summary = summarize(in_memory_order(view), op.threads);
  // Anything else may be changed between ops by code that is not recorded.
  if (kept.role == Role::weight || input.access == Access::updated) reads.push_back(kept);
  return kept;
}

void Keeper::prepare(const Op& op, StreamWriter& writer) {
  for (const Operand& input : op.inputs) {
    if (input.buffer != nullptr && input.access == Access::updated && is_wanted(op, 0))
      keep_input(op, input, writer);
  }
}

void Keeper::keep_ahead(const Operand& weight, StreamWriter& writer) {
  keep_input({}, weight, writer);
}

void Keeper::keep(const Op& op, const StoredOp& stored, StreamWriter& writer) {
  has_ops_ = true;
  const auto write = [&](KeptTensor& kept, bool is_input, std::uint32_t slot) {
    std::tie(kept.index, kept.is_input, kept.slot) = std::tie(op.index, is_input, slot);
    writer.write(kept);
  };
  if (!op.outputs.empty() && is_wanted(op, 0)) {
    std::uint32_t slot = 0;
    for (const Operand& input : op.inputs) {
      if (input.buffer == nullptr || slot == stored.inputs.size()) continue;
      if (auto kept = keep_input(op, input, writer)) write(*kept, true, slot);
      if (input.buffer->role != Role::weight && input.buffer->kept != nullptr)
        input.buffer->kept->reads.clear();
      ++slot;
    }
  }
  if (!op.call.empty() || op.epsilon > 0)
    writer.write(StoredCall{op.index, std::string(op.call), op.epsilon});

  for (std::uint32_t slot = 0; slot < stored.outputs.size(); ++slot) {
    const Operand& output = op.outputs[slot];
    if (output.access == Access::allocated || !is_wanted(op, slot)) continue;
    KeptTensor kept = describe(output);
    add_contents(output.view, op.threads, kept, writer);
    write(kept, false, slot);
    if (level_ == Level::values && fills_buffer(output) &&
        (output.view.is_dense() ||
         (output.view.device.is_cpu() && in_memory_order(output.view).is_dense())))
      state_of(*output.buffer) = {id_, {op.index, slot}, output.view.dtype};
  }
}

void Keeper::keep(const StoredTensor& tensor, const View& values, StreamWriter& writer) {
  if (values.data == nullptr) return;
  if (filter_ &&
      !filter_(
          {.name = tensor.name->text, .step = tensor.step, .op = std::string(text_of(tensor.op))}))
    return;
  // The ops that wrote or read a parameter and its gradient have sketched them already.
  if (level_ == Level::sketch && tensor.role != Role::activation && has_ops_) return;
  KeptTensor kept{.index = tensor.index,
                  .name = tensor.name,
                  .value = {values.dtype, values.shape},
                  .strides = values.strides};
  add_contents(values, {}, kept, writer);
  writer.write(kept);
}

}  // namespace tensorblame
