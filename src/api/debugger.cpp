#include <fmt/format.h>

#include "api/debugger_state.h"
#include "api/plain_memory.h"
#include "record/trap.h"
#include "report/hit_report.h"
#include "report/text.h"
#include "tensorblame/recorder.h"

namespace tensorblame {

Debugger::Debugger(Options options)
    : enabled_(options.enabled), state_(std::make_unique<State>(options)) {
  recorder::start_from_environment();
}

Debugger::~Debugger() = default;

Debugger& debugger() {
  // Never destroyed: other threads may run during exit.
  static auto* const instance = new Debugger({.enabled = recorder::start_from_environment()});
  return *instance;
}

Summary Debugger::record(std::string_view name, const Tensor& tensor, Role role, Location where) {
  if (!enabled()) return {};
  if (!tensor.is_sparse()) return record_now(name, tensor.view(), role, where);
  View outline;
  outline.dtype = tensor.dtype();
  outline.shape = tensor.shape();
  return record_now(name, outline, role, where, &tensor);
}

Summary Debugger::record_now(std::string_view name, const View& tensor, Role role,
                             const Location& where, const Tensor* sparse) {
  if (!tensor.device.is_cpu()) return record_now(name, Tensor::copy_of(tensor).view(), role, where);
  const Summary summary = sparse != nullptr ? sparse->summary() : summarize(tensor);
  const std::string_view scope = current_scope(*this);
  const std::string full_name = scope.empty() ? std::string() : scoped(scope, name);
  if (!scope.empty()) name = full_name;
  std::vector<Hit> hits;
  {
    const std::scoped_lock lock(state_->mutex);
    ++state_->records;
    state_->watcher.check({name,
                           tensor.dtype,
                           tensor.shape,
                           summary,
                           sparse != nullptr ? nullptr : &tensor,
                           role,
                           step(),
                           {},
                           where.file,
                           where.line},
                          hits);
  }
  if (recorder::active()) record_plain_tensor(name, tensor, summary, role, place_of(where, scope));
  if (!hits.empty()) state_->report(hits);
  return summary;
}

void Debugger::expect(std::string_view name, const View& tensor, DType dtype, const Dims& shape,
                      Location where) {
  if (!enabled()) return;
  const std::string full_name = scoped(current_scope(*this), name);
  const Summary unread;
  const Observation seen{full_name,        tensor.dtype, tensor.shape, unread,     nullptr,
                         Role::activation, step(),       {},           where.file, where.line};
  std::vector<Hit> hits;
  if (tensor.dtype != dtype) {
    hits.push_back(
        make_issue("dtype_mismatch", Severity::error, seen,
                   fmt::format("it is {}, and should be {}", tensorblame::name(tensor.dtype),
                               tensorblame::name(dtype))));
  }
  if (!std::ranges::equal(shape, tensor.shape,
                          [](auto want, auto got) { return want < 0 || want == got; })) {
    hits.push_back(make_issue("shape_mismatch", Severity::error, seen,
                              fmt::format("it has shape {}, and should have {}",
                                          format_shape(tensor.shape), format_shape(shape))));
  }
  state_->report(hits);
}

void Debugger::State::report(const std::vector<Hit>& hits, bool may_throw) {
  std::vector<std::pair<const Hit*, std::shared_ptr<const Stop>>> reached;
  {
    const std::scoped_lock lock(mutex);
    for (const Hit& hit : hits) {
      issues.add(hit);
      for (const auto& stop : stops) {
        const auto* level = std::get_if<Severity>(&stop->trigger);
        const bool applies = level != nullptr ? hit.severity >= *level
                                              : std::get<RuleId>(stop->trigger) == hit.rule_id;
        if (!applies || hit.error != 0) continue;
        if (!triggered) triggered = hit;
        reached.emplace_back(&hit, stop);
      }
    }
  }
  for (const Hit& hit : hits) {
    // The verdict has a better answer about an op's NaN and Inf: whether they did any harm.
    if (recorder::active() && (hit.op.empty() || !is_one_of(hit.rule, "nan inf")))
      recorder::note_hit(hit);
  }
  for (const auto& [hit, stop] : reached) {
    if (stop->callback) stop->callback(*hit);
    if (stop->action == Action::trap) trap_into_debugger(hit->str() + "\n");
  }
  for (const auto& [hit, stop] : reached) {
    if (stop->action == Action::raise && may_throw) throw Breakpoint(*hit);
  }
}

std::optional<Debugger::Recorded> Debugger::find(std::string_view name) const {
  const std::scoped_lock lock(state_->mutex);
  const Watcher::Memory* memory = state_->watcher.latest(name);
  if (memory == nullptr) return std::nullopt;
  return Recorded{memory->dtype, memory->shape, memory->summary};
}

std::optional<Tensor> Debugger::tensor(std::string_view name) const {
  const std::scoped_lock lock(state_->mutex);
  const Watcher::Memory* memory = state_->watcher.latest(name);
  if (memory == nullptr || !memory->values) return std::nullopt;
  return memory->values->clone();  // The rules may still compare with the original.
}

void Debugger::next_step() {
  if (!enabled()) return;
  std::optional<Hit> growth;
  {
    const std::scoped_lock lock(state_->mutex);
    growth = state_->growth.add(state_->step++, state_->watcher.named_bytes());
  }
  // Where there is a framework, its optimizer counts the trace's steps.
  if (recorder::is_open() && recorder::host() == nullptr) {
    release_unread_outputs();
    recorder::complete_step();
  }
  if (growth && state_->options.builtin_rules) state_->report({*growth});
}

std::int64_t Debugger::step() const { return state_->step.load(std::memory_order_relaxed); }

RuleId Debugger::watch(Rule rule) {
  const std::scoped_lock lock(state_->mutex);
  return state_->watcher.add(std::move(rule));
}

bool Debugger::unwatch(RuleId rule) {
  const std::scoped_lock lock(state_->mutex);
  return state_->watcher.remove(rule);
}

std::uint64_t Debugger::hit_count(RuleId rule) const {
  const std::scoped_lock lock(state_->mutex);
  const auto rules = state_->watcher.statuses();
  const auto found = std::ranges::find(rules, rule, &RuleStatus::id);
  if (found == rules.end()) throw Error(fmt::format("no rule has id {}", rule));
  return found->hits;
}

std::vector<std::string> Debugger::unmatched_rules() const {
  const std::scoped_lock lock(state_->mutex);
  std::vector<std::string> texts;
  for (const RuleStatus& rule : state_->watcher.statuses()) {
    if (rule.matches == 0) texts.push_back(rule.text);
  }
  return texts;
}

std::vector<Hit> Debugger::issues() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->issues.hits();
}

std::vector<OpTrace> Debugger::traces() const {
  const std::scoped_lock lock(state_->mutex);
  return {state_->traces.begin(), state_->traces.end()};
}

std::uint64_t Debugger::dropped_issues() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->issues.dropped();
}

std::uint64_t Debugger::dropped_traces() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->dropped_traces;
}

void Debugger::clear_issues() {
  const std::scoped_lock lock(state_->mutex);
  state_->issues.clear();
}

void Debugger::clear_traces() {
  const std::scoped_lock lock(state_->mutex);
  state_->traces.clear();
  state_->dropped_traces = 0;
}

void Debugger::clear_tensors() {
  const std::scoped_lock lock(state_->mutex);
  state_->watcher.forget_tensors();
}

std::string Debugger::report() const {
  const std::scoped_lock lock(state_->mutex);
  const HitList& issues = state_->issues;
  std::string text = hits_text(issues.hits()) + rule_warnings(state_->watcher.statuses());
  text += fmt::format("{} in {} and {}", counted(issues.hits().size() + issues.dropped(), "issue"),
                      counted(state_->records, "recorded tensor"),
                      counted(state_->traces.size() + state_->dropped_traces, "op"));
  if (issues.dropped() > 0) text += fmt::format("; {} dropped", counted(issues.dropped(), "issue"));
  if (const auto forgotten = state_->watcher.forgotten()) {
    text += fmt::format("; {} had a name past the limit and were not remembered", forgotten);
  }
  return text + "\n";
}

void Debugger::break_on(Trigger trigger, Action action) {
  const std::scoped_lock lock(state_->mutex);
  state_->stops.push_back(std::make_shared<State::Stop>(State::Stop{trigger, action}));
}

void Debugger::break_on(Trigger trigger, Callback callback) {
  const std::scoped_lock lock(state_->mutex);
  state_->stops.push_back(
      std::make_shared<State::Stop>(State::Stop{trigger, Action::flag, std::move(callback)}));
}

void Debugger::clear_breakpoints() {
  const std::scoped_lock lock(state_->mutex);
  state_->stops.clear();
}

std::optional<Hit> Debugger::triggered() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->triggered;
}

void Debugger::clear_triggered() {
  const std::scoped_lock lock(state_->mutex);
  state_->triggered.reset();
}

}  // namespace tensorblame
