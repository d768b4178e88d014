#include "call.h"

#include <ATen/Context.h>

#include <algorithm>

#include "call_text.h"
#include "tensors.h"
#include "thread_team.h"

namespace tensorblame::pytorch {
namespace {

/// Larger imports are read where they are used: they may be a whole data set, mapped from disk.
constexpr std::size_t largest_scanned_import = 64 << 20;

template <class Visit>
void for_each_tensor(const c10::IValue& value, Visit visit) {
  if (value.isTensor()) {
    visit(value.toTensor());
  } else if (value.isList()) {
    for (const c10::IValue& element : value.toListRef()) {
      if (element.isTensor()) {
        visit(element.toTensor());
      } else if (!element.isNone()) {
        return;
      }
    }
  }
}

std::uint64_t axis_bit(std::int64_t axis, std::int64_t rank) {
  if (axis < 0) axis += rank;
  return axis >= 0 && axis < 64 ? std::uint64_t{1} << axis : 0;
}

std::uint64_t axes_of(const c10::IValue& value, Use use, std::int64_t rank) {
  if (value.isInt()) return axis_bit(value.toInt(), rank);
  if (!value.isList()) return 0;
  std::uint64_t axes = 0;
  std::int64_t from_the_end = 0;
  for (const c10::IValue& element : value.toListRef()) {
    if (element.isInt())
      axes |= axis_bit(use == Use::axes ? element.toInt() : --from_the_end, rank);
  }
  return axes;
}

bool is_training(const Operator& op, Values arguments) {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (op.parameters[i].use == Use::training_flag)
      return arguments[i].isBool() && arguments[i].toBool();
  }
  return op.name.find("no_training") == std::string::npos;
}

bool has_zero_beta(const Operator& op, Values arguments) {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (op.parameters[i].name == "beta") return arguments[i].toScalar().equal(0);
  }
  return false;
}

Access access_of_result(const Operator& op, const at::Tensor& tensor) {
  if (op.imports) {
    return is_wrapper(tensor) || tensor.nbytes() <= largest_scanned_import ? Access::written
                                                                           : Access::allocated;
  }
  if (!op.allocates) return Access::written;
  const at::Context& context = at::globalContext();
  const bool holds_nan =
      context.deterministicAlgorithms() && context.deterministicFillUninitializedMemory();
  return holds_nan ? Access::written : Access::allocated;
}

bool is_new_data(const Operator& op, const at::Tensor& tensor) {
  // `torch.tensor(data, device=...)` fills a buffer on the host, unseen, and has copied it by now.
  if (op.name == "aten::lift_fresh" && !tensor.is_cpu()) return true;
  return !was_written(tensor, op.name == "aten::set_");
}

/// The tensors of one call stay as they are until it returns.
struct Batch {
  Batch() { recorder::begin_batch(); }
  ~Batch() { recorder::end_batch(); }
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
};

}  // namespace

void Call::add_argument(PendingOp& pending, const Parameter& parameter, const c10::IValue& value,
                        bool training) const {
  const Use use = parameter.use;
  if (use == Use::axes || use == Use::trailing_axes) {
    pending.op.axes = axes_of(value, use, pending.first_rank());
  } else if (use == Use::none || use == Use::training_flag) {
    return;
  } else if (value.isDouble() || value.isInt()) {
    pending.read_constant(value.isInt() ? static_cast<double>(value.toInt()) : value.toDouble(),
                          parameter.name);
  } else {
    for_each_tensor(value, [&](const at::Tensor& tensor) {
      if (use == Use::read || (use == Use::statistic && !training)) {
        pending.read(tensor, parameter.name);
      } else {
        pending.will_write(tensor, parameter.name,
                           use == Use::written ? Access::written : Access::updated);
      }
    });
  }
}

void Call::begin(const Operator& op, const Place& place, Values arguments) {
  operator_ = &op;
  arguments_ = arguments;
  count_ = op.per_index ? arguments[0].toListRef().size() : 1;
  if (pending_.size() < count_) pending_.resize(count_);
  const bool training = op.has_statistics && is_training(op, arguments);
  const std::size_t first = op.self_scaled_by_beta && has_zero_beta(op, arguments) ? 1 : 0;
  for (std::size_t index = 0; index < count_; ++index) {
    PendingOp& pending = pending_[index];
    pending.begin(op.type(), place);
    for (std::size_t i = first; i < arguments.size(); ++i) {
      const Parameter& parameter = op.parameters[i];
      if (!op.per_index) {
        add_argument(pending, parameter, arguments[i], training);
      } else if (!arguments[i].isList()) {
        // What all indices share, such as a loss scaler's flag, is an input to each.
        const bool is_read = parameter.use != Use::none;
        add_argument(pending, {parameter.name, is_read ? Use::read : Use::none}, arguments[i],
                     false);
      } else if (const auto list = arguments[i].toListRef(); index < list.size()) {
        add_argument(pending, parameter, list[index], false);
      }
    }
    if (recorder::keeps_values() && op.is_builtin) {
      pending.call = call_text(op, arguments, index, pending);
      pending.op.call = pending.call;
    }
    pending.prepare();
  }
  start_ = now();
}

std::string Call::spell() const {
  return call_text(*operator_, arguments_, finishing_, pending_[finishing_]);
}

void Call::end(Values results, bool failed, std::optional<std::uint64_t> ops_before) {
  const std::int64_t duration = now() - start_;
  const Operator& op = *operator_;
  if (op.only_checks && !failed) return;
  if (op.runs_on_all_threads && !pending_[0].op.packed && !results.empty() &&
      results.back().isTensor())
    note_parallel_op(results.back().toTensor());
  const std::size_t returns = op.returns_new_tensor.size();
  for (std::size_t i = 0; i < returns && results.size() >= returns && !failed; ++i) {
    if (!op.returns_new_tensor[i]) continue;
    std::size_t index = 0;
    for_each_tensor(results[results.size() - returns + i], [&](const at::Tensor& tensor) {
      if (op.imports && tensor.defined() && !is_new_data(op, tensor)) return;
      if (index < count_) pending_[index].returned(tensor, access_of_result(op, tensor));
      if (op.per_index) ++index;
    });
  }
  const std::int64_t share =
      duration / std::max<std::int64_t>(static_cast<std::int64_t>(count_), 1);
  std::optional<Batch> batch;
  if (count_ > 1) batch.emplace();
  for (std::size_t index = 0; index < count_; ++index) {
    PendingOp& pending = pending_[index];
    finishing_ = index;
    if (op.is_builtin) pending.op.speller = this;
    const bool is_news = ops_before ? pending.keep_outputs_unwritten_since(*ops_before)
                                    : !op.imports || pending.has_outputs();
    if (is_news) pending.finish(start_ + static_cast<std::int64_t>(index) * share, share, failed);
  }
}

}  // namespace tensorblame::pytorch
