#include <fmt/format.h>

#include "analysis/blame/op_type.h"
#include "api/debugger_state.h"
#include "api/plain_memory.h"
#include "tensorblame/recorder.h"

namespace tensorblame {
namespace {

bool can_broadcast(const Dims& a, const Dims& b) {
  for (std::size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const std::int64_t left = a[a.size() - back];
    const std::int64_t right = b[b.size() - back];
    if (left != right && left != 1 && right != 1) return false;
  }
  return true;
}

/// Engines keep weights either way round, so any of the last two axes may be the shared one.
bool can_multiply(const Dims& a, const Dims& b) {
  const auto last_two = [](const Dims& shape) {
    return std::span(shape).last(std::min<std::size_t>(shape.size(), 2));
  };
  return a.empty() || b.empty() ||
         std::ranges::find_first_of(last_two(a), last_two(b)) != last_two(a).end();
}

void check_operands(const OpTrace& op, const OpType& type, const Observation& where,
                    std::vector<Hit>& hits) {
  const bool is_elementwise = type.flow == Flow::elementwise && type.effect == Effect::maps;
  const bool is_product =
      op.inputs.size() == 2 && (type.flow == Flow::matmul || type.stem == "matmul");
  for (std::size_t i = 1; i < op.inputs.size() && (is_elementwise || is_product); ++i) {
    const OpTrace::Operand& a = op.inputs[0];
    const OpTrace::Operand& b = op.inputs[i];
    if (a.dtype != b.dtype) {
      hits.push_back(
          make_issue("dtype_mismatch", Severity::warning, where,
                     fmt::format("its inputs are {} and {}", name(a.dtype), name(b.dtype))));
    }
    if (!(is_product ? can_multiply(a.shape, b.shape) : can_broadcast(a.shape, b.shape))) {
      hits.push_back(make_issue("shape_mismatch", Severity::warning, where,
                                fmt::format("its inputs have shapes {} and {}",
                                            format_shape(a.shape), format_shape(b.shape))));
    }
  }
}

}  // namespace

struct OpScope::Pending {
  Debugger::State& state;
  const OpType* type;
  OpTrace trace;
  std::optional<PlainOp> recorded;
  int exceptions = std::uncaught_exceptions();
  std::int64_t start = 0;
};

OpScope::OpScope() noexcept = default;
OpScope::OpScope(OpScope&& other) noexcept = default;

OpScope::OpScope(Debugger& debugger, std::string_view name, std::span<const Named> inputs,
                 const Location& where)
    : pending_(new Pending{*debugger.state_, op_type(name)}) {
  OpTrace& trace = pending_->trace;
  trace = {.name = std::string(name),
           .scope = std::string(current_scope(debugger)),
           .file = std::string(where.file),
           .line = where.line,
           .step = debugger.step()};
  for (const auto& [input, view] : inputs) trace.inputs.push_back({input, view.dtype, view.shape});
  if (recorder::active())
    pending_->recorded.emplace(pending_->type, inputs, place_of(where, trace.scope));
  pending_->start = now();
}

OpScope::~OpScope() {
  if (pending_ == nullptr) return;
  const bool is_unwinding = std::uncaught_exceptions() > pending_->exceptions;
  try {
    finish({}, is_unwinding ? "it threw an exception" : "", false);
  } catch (const std::exception&) {
    // A breakpoint's callback threw. The issue is listed, and a destructor can do no more.
  }
}

void OpScope::finish(std::span<const Named> tensors, std::string_view failure, bool may_throw) {
  const std::unique_ptr<Pending> pending = std::move(pending_);
  OpTrace& trace = pending->trace;
  Debugger::State& state = pending->state;
  trace.duration = now() - pending->start;
  trace.failure = failure;
  std::vector<Summary> summaries;
  for (const auto& [output, view] : tensors) {
    const std::string name = output.empty()
                                 ? op_output_name(trace.scope, trace.name, summaries.size())
                                 : scoped(trace.scope, output);
    trace.outputs.push_back({name, view.dtype, view.shape});
    summaries.push_back(summarize(view));
  }
  if (pending->recorded) {
    pending->recorded->finish(tensors, summaries, trace, pending->start);
  }

  std::vector<Hit> hits;
  const Dims no_shape;
  const Summary no_summary;
  const Observation whole_op{{},         DType::float32,   no_shape,   no_summary,
                             nullptr,    Role::activation, trace.step, trace.name,
                             trace.file, trace.line};
  if (state.options.builtin_rules) check_operands(trace, *pending->type, whole_op, hits);
  if (!failure.empty())
    hits.push_back(make_issue("op_failed", Severity::error, whole_op, trace.failure));
  {
    const std::scoped_lock lock(state.mutex);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const View& view = tensors[i].view;
      state.watcher.check({trace.outputs[i].name, view.dtype, view.shape, summaries[i], &view,
                           Role::activation, trace.step, trace.name, trace.file, trace.line},
                          hits);
    }
    state.traces.push_back(std::move(trace));
    if (state.traces.size() > state.options.max_traces) {
      state.traces.pop_front();
      ++state.dropped_traces;
    }
  }
  if (!hits.empty()) state.report(hits, may_throw);
}

}  // namespace tensorblame
