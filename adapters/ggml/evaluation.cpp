#include "evaluation.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <unordered_map>

#include "kernels/quantised.h"
#include "tensor/words.h"

namespace tensorblame::ggml {
namespace {

constexpr std::array<std::string_view, 10> source_names{"src0", "src1", "src2", "src3", "src4",
                                                        "src5", "src6", "src7", "src8", "src9"};

struct OpFacts {
  const OpType* type;
  bool computes;
  bool only_writes_target;  ///< Its target is among its sources.
  bool rounds_to_half;      ///< Through a table, or by casting its operands.
};

/// ggml's names are string constants, so their addresses serve as keys.
const OpFacts& facts_of(std::string_view op) {
  thread_local std::unordered_map<const char*, OpFacts> known;
  const auto found = known.find(op.data());
  if (found != known.end()) return found->second;
  return known[op.data()] = {op_type(op.contains("GLU") ? "GLU" : op),
                             !is_one_of(op, "NONE VIEW RESHAPE PERMUTE TRANSPOSE"),
                             is_one_of(op, "CPY SET_ROWS"),
                             is_one_of(op, "GELU GELU_QUICK GEGLU GEGLU_QUICK FLASH_ATTN_EXT")};
}

void observe_weight(const Node& node, Operand weight) {
  if (weight.quantised != 0) decode(weight);
  recorder::observe(intern(node.name), Role::weight, weight.view, {});
}

}  // namespace

Evaluation::Evaluation(const Library& library) : library_(library) {
  static std::atomic<std::uint64_t> evaluations = 0;
  number_ = ++evaluations;
  recorder::expect_steps();
}

Operand& Evaluation::next_input() {
  if (input_count_ == inputs_.size()) inputs_.emplace_back();
  return inputs_[input_count_++];
}

void Evaluation::add_input(const Node& source, std::size_t number) {
  const Node owner = library_.owner_of(source);
  if (owner.address == owner_.address && facts_of(node_.op).only_writes_target) return;
  Storage& storage = *held_.emplace_back(storage_of(library_, owner, number_));
  Operand& input = next_input();
  if (source.data == nullptr || !describe(library_, source, owner, storage, input)) {
    --input_count_;
    op_.blind = true;
    return;
  }
  input.argument = source_names[std::min(number, source_names.size() - 1)];
  if (storage.holds_bad) {
    for (BadOutput& earlier : bad_outputs_) earlier.was_read |= earlier.storage.get() == &storage;
  }

  if (!library_.is_host(owner)) {
    const bool is_needed = storage.holds_bad || !storage.is_written;
    input.lost = !is_needed || !library_.is_readable(owner);
    if (!input.lost) fetch(library_, source, input);
  } else if (source.data < node_.data + library_.nbytes(node_) &&
             node_.data < source.data + library_.nbytes(source)) {
    input.access = Access::updated;
  }
  if (is_watching_ && storage.buffer.role == Role::weight && !input.lost &&
      !std::exchange(storage.was_watched, true))
    observe_weight(owner, input);
}

bool Evaluation::before(void* tensor) {
  const Node node = library_.node(tensor);
  const OpFacts& facts = facts_of(node.op);
  if (!facts.computes || node.is_skipped || std::ranges::contains(node.extents, 0)) return false;
  node_ = node;
  owner_ = library_.owner_of(node);
  op_ = {.type = facts.type};
  input_count_ = 0;
  held_.clear();
  for (std::size_t i = 0; i < node.sources.size(); ++i) {
    if (node.sources[i] != nullptr) add_input(library_.node(node.sources[i]), i);
  }
  if (node.op == "DIAG_MASK_INF")
    next_input() = {.constant = -std::numeric_limits<double>::infinity(), .argument = "value"};
  op_.inputs = {inputs_.data(), input_count_};
  if (input_count_ > 0 && inputs_[0].view.rank() > 0)
    op_.axes = std::uint64_t{1} << (inputs_[0].view.rank() - 1);

  // A GPU may multiply float32 matrices at half precision.
  if (facts.rounds_to_half || (node.op == "MUL_MAT" && !library_.is_host(owner_)))
    op_.epsilon = 0x1p-11;
  if (node.op == "FLASH_ATTN_EXT") {  // It also sums over the keys in float16.
    const auto keys = static_cast<double>(library_.node(node.sources[1]).extents[1]);
    op_.epsilon *= std::max(1.0, std::sqrt(keys) / 16);
  }
  if (std::ranges::contains(op_.inputs, Access::updated, &Operand::access)) {
    op_.place.node = recorder::keeps_values() ? intern(node.name) : nullptr;  // For its filters.
    recorder::prepare(op_);
  }
  op_.start = now();
  return true;
}

void Evaluation::read_output(bool whole) {
  describe(library_, node_, owner_, *written_, output_);
  output_.access = Access::written;
  const bool is_host = library_.is_host(owner_);
  if (!whole) {
    fetch_written_rows(library_, node_, is_host, output_);
  } else if (!is_host) {
    fetch(library_, node_, output_);
  }
  if (output_.quantised != 0) {
    op_.epsilon = quantised_type(output_.quantised)->epsilon();
    decode(output_);
  }
  output_.summary = summarize(output_.view, op_.threads);
}

void Evaluation::after() {
  op_.duration = now() - op_.start;
  written_ = storage_of(library_, owner_, number_, node_.viewed == nullptr);
  op_.place.node =
      node_.viewed == nullptr || *node_.name == '\0' ? written_->name : intern(node_.name);
  if (node_.data == nullptr || !library_.is_readable(owner_) ||
      !describe(library_, node_, owner_, *written_, output_)) {
    return recorder::note_unobserved(intern("ggml tensors of a type that cannot be decoded"),
                                     nullptr);
  }
  // SET_ROWS stands for a whole cache. That is read only to see where in it a bad value went.
  const bool sets_rows = node_.op == "SET_ROWS";
  read_output(!sets_rows);
  const bool is_bad = output_.summary.non_finite() > 0;
  if (is_bad && sets_rows) read_output(true);
  for (Operand& input : op_.inputs) {
    if (is_bad && input.quantised != 0 && !input.lost) decode(input);
    op_.blind |= is_bad && input.lost && input.buffer->role == Role::weight;
  }

  op_.outputs = {&output_, 1};
  op_.is_summarized = true;
  recorder::record(op_);
  written_->is_written = true;
  written_->holds_bad |= is_bad;
  if (is_bad && !written_->is_leaf) {
    bad_outputs_.push_back({written_, output_, op_.place, node_.is_output || owner_.is_output});
    bad_outputs_.back().operand.lost =
        !output_.backup.empty() && output_.view.data == output_.backup.data();
  }
}

void Evaluation::finish() {
  for (const BadOutput& output : bad_outputs_) {
    if (output.was_read && !output.is_output) continue;
    recorder::label(*output.operand.buffer, Role::activation, output.place.node);
    recorder::reach(output.place, output.operand, Result::host);
  }
  recorder::complete_step();
}

void note_upload(const Library& library, void* tensor, const void* data, std::size_t size) {
  const Node node = library.node(tensor);
  if (node.viewed != nullptr || std::cmp_not_equal(size, library.nbytes(node))) return;
  const auto storage = storage_of(library, node, 0, true);
  Operand weight;
  if (library.is_readable(node) || !describe(library, node, node, *storage, weight)) return;
  weight.view.data = weight.base = static_cast<const std::byte*>(data);
  recorder::keep_weight(weight);
}

}  // namespace tensorblame::ggml
