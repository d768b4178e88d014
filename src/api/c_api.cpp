#include "tensorblame/c_api.h"

#include <fmt/format.h>

#include "api/c_support.h"
#include "record/trap.h"
#include "report/text.h"
#include "tensorblame/tensorblame.h"

using namespace tensorblame;

namespace {

thread_local std::string last_error;

Debugger& unwrap(tb_debugger* handle) { return *reinterpret_cast<Debugger*>(handle); }
tb_debugger* wrap(Debugger* debugger) { return reinterpret_cast<tb_debugger*>(debugger); }

Location to_location(const tb_location& where) {
  return {c_text(where.file), where.line, c_text(where.function)};
}

std::vector<Named> to_operands(const tb_view* views, std::size_t count) {
  std::vector<Named> operands;
  for (const tb_view& view : std::span(views, count)) operands.emplace_back(from_c(&view));
  return operands;
}

tb_summary to_c(const Summary& s) {
  return {s.count, s.nan, s.pos_inf, s.neg_inf,   s.zero, s.negative, s.positive(), s.first_bad,
          s.min,   s.max, s.abs_min, s.abs_max(), s.mean, s.abs_mean, s.std,        s.norm()};
}

void call_with(const Hit& hit, tb_hit_callback callback, void* context) {
  std::vector<const char*> statistics;
  std::vector<double> values;
  for (const Measurement& measurement : hit.actual) {
    statistics.push_back(measurement.statistic.c_str());
    values.push_back(measurement.value);
  }
  const std::string text = hit.str();
  const tb_hit flat{hit.rule.c_str(),  hit.tensor.c_str(), hit.op.c_str(),
                    hit.file.c_str(),  text.c_str(),       static_cast<tb_severity>(hit.severity),
                    hit.rule_id,       hit.line,           hit.error,
                    hit.step,          hit.time,           values.size(),
                    statistics.data(), values.data()};
  if (callback != nullptr) callback(&flat, context);
}

void break_on(tb_debugger* debugger, Debugger::Trigger trigger, tb_hit_callback callback,
              void* context) {
  attempt([&] {
    unwrap(debugger).break_on(trigger, [=](const Hit& hit) { call_with(hit, callback, context); });
  });
}

void store_id(RuleId id, std::uint32_t* target) {
  if (target != nullptr) *target = id;
}

}  // namespace

void tensorblame::set_last_error(const char* message) { last_error = message; }

View tensorblame::from_c(const tb_view* tensor) {
  static_assert(TB_BCOMPLEX32 + 1 == dtype_count && TB_BOOL == static_cast<int>(DType::boolean));
  if (tensor == nullptr || (tensor->rank > 0 && tensor->shape == nullptr))
    throw Error("a view or its shape is NULL");
  if (static_cast<unsigned>(tensor->dtype) >= dtype_count) {
    throw Error(fmt::format("{} is not a tb_dtype", static_cast<int>(tensor->dtype)));
  }
  View view(tensor->data, static_cast<DType>(tensor->dtype),
            Dims(std::span(tensor->shape, tensor->rank)));
  if (tensor->strides != nullptr) view.strides.assign({tensor->strides, tensor->rank});
  if (view.size() > 0 && view.data == nullptr) throw Error("a view's data is NULL");
  return view;
}

extern "C" {

const char* tb_last_error() { return last_error.c_str(); }

tb_status tb_summarize(const tb_view* tensor, tb_summary* summary) {
  return attempt([&] { *summary = to_c(summarize(from_c(tensor))); });
}

tb_status tb_health(const tb_view* tensor, const char* mode, int64_t tensor_id, double* slots,
                    size_t* count) {
  return attempt([&] {
    const auto result = health(from_c(tensor), health_mode_named(c_text(mode)), tensor_id);
    *count = std::ranges::copy(result, slots).out - slots;
  });
}

tb_status tb_check_numerics(const tb_view* tensor, const char* message) {
  return attempt([&] { check_numerics(from_c(tensor), c_text(message)); });
}

tb_debugger* tb_default_debugger() { return wrap(&debugger()); }

tb_debugger* tb_create(int keep_values) {
  Debugger* created = nullptr;
  attempt([&] { created = new Debugger({.keep_values = keep_values != 0}); });
  return wrap(created);
}

void tb_destroy(tb_debugger* handle) {
  if (handle != tb_default_debugger()) delete reinterpret_cast<Debugger*>(handle);
}

void tb_enable(tb_debugger* debugger, int on) { unwrap(debugger).enable(on != 0); }

tb_status tb_record(tb_debugger* debugger, const char* name, const tb_view* tensor, tb_role role,
                    tb_location where, tb_summary* summary) {
  if (!unwrap(debugger).enabled() && summary == nullptr) return TB_OK;
  return attempt([&] {
    if (role > TB_STATISTIC)
      throw Error(fmt::format("{} is not a tb_role", static_cast<int>(role)));
    const Summary result = unwrap(debugger).record(c_text(name), from_c(tensor),
                                                   static_cast<Role>(role), to_location(where));
    if (summary != nullptr) *summary = to_c(result);
  });
}

tb_status tb_expect(tb_debugger* debugger, const char* name, const tb_view* tensor,
                    const tb_view* like, tb_location where) {
  return attempt([&] {
    unwrap(debugger).expect(c_text(name), from_c(tensor), static_cast<DType>(like->dtype),
                            Dims(std::span(like->shape, like->rank)), to_location(where));
  });
}

tb_status tb_get_summary(tb_debugger* debugger, const char* name, tb_summary* summary) {
  return attempt([&] {
    const auto found = unwrap(debugger).summary(c_text(name));
    if (!found) throw Error(fmt::format("no tensor named {} was recorded", c_text(name)));
    *summary = to_c(*found);
  });
}

tb_status tb_get_values(tb_debugger* debugger, const char* name, float* values, size_t capacity) {
  return attempt([&] {
    const auto kept = unwrap(debugger).tensor(c_text(name));
    if (!kept) throw Error(fmt::format("no values were kept for {}", c_text(name)));
    if (std::cmp_greater(kept->size(), capacity)) {
      throw Error(
          fmt::format("{} has {} elements, with room for {}", name, kept->size(), capacity));
    }
    std::ranges::copy(kept->to_float32(), values);
  });
}

tb_op* tb_op_begin(tb_debugger* debugger, const char* name, const tb_view* inputs, size_t count,
                   tb_location where) {
  if (!unwrap(debugger).enabled()) return nullptr;
  OpScope* op = nullptr;
  attempt([&] {
    op = new OpScope(
        unwrap(debugger).op(c_text(name), to_operands(inputs, count), to_location(where)));
  });
  return reinterpret_cast<tb_op*>(op);
}

tb_status tb_op_end(tb_op* op, const tb_view* outputs, size_t count) {
  const std::unique_ptr<OpScope> owned(reinterpret_cast<OpScope*>(op));
  return owned ? attempt([&] { owned->outputs(to_operands(outputs, count)); }) : TB_OK;
}

tb_status tb_op_fail(tb_op* op, const char* reason) {
  const std::unique_ptr<OpScope> owned(reinterpret_cast<OpScope*>(op));
  return owned ? attempt([&] { owned->fail(c_text(reason)); }) : TB_OK;
}

tb_scope* tb_scope_begin(tb_debugger* debugger, const char* name) {
  NameScope* scope = nullptr;
  if (unwrap(debugger).enabled())
    attempt([&] { scope = new NameScope(unwrap(debugger).scope(c_text(name))); });
  return reinterpret_cast<tb_scope*>(scope);
}

void tb_scope_end(tb_scope* scope) { delete reinterpret_cast<NameScope*>(scope); }

tb_status tb_next_step(tb_debugger* debugger) {
  return attempt([&] { unwrap(debugger).next_step(); });
}

tb_status tb_watch(tb_debugger* debugger, const char* rule, uint32_t* id) {
  return attempt([&] { store_id(unwrap(debugger).watch(c_text(rule)), id); });
}

tb_status tb_watch_predicate(tb_debugger* debugger, const char* pattern, const char* description,
                             tb_predicate predicate, void* context, uint32_t* id) {
  const auto test = [=](const Observation& tensor) {
    const tb_summary summary = to_c(tensor.summary);
    return predicate(std::string(tensor.name).c_str(), &summary, context) != 0;
  };
  return attempt([&] {
    store_id(unwrap(debugger).watch(Rule(c_text(pattern), c_text(description), test)), id);
  });
}

tb_status tb_unwatch(tb_debugger* debugger, uint32_t id) {
  return attempt([&] {
    if (!unwrap(debugger).unwatch(id)) throw Error(fmt::format("no rule has id {}", id));
  });
}

tb_status tb_hit_count(tb_debugger* debugger, uint32_t id, uint64_t* count) {
  return attempt([&] { *count = unwrap(debugger).hit_count(id); });
}

uint64_t tb_for_each_issue(tb_debugger* debugger, tb_hit_callback callback, void* context) {
  attempt([&] {
    for (const Hit& hit : unwrap(debugger).issues()) call_with(hit, callback, context);
  });
  return unwrap(debugger).dropped_issues();
}

uint64_t tb_for_each_trace(tb_debugger* debugger, tb_trace_callback callback, void* context) {
  attempt([&] {
    for (const OpTrace& op : unwrap(debugger).traces()) {
      std::vector<tb_view> operands;
      for (const auto* list : {&op.inputs, &op.outputs}) {
        for (const auto& x : *list)
          operands.push_back(
              {nullptr, static_cast<tb_dtype>(x.dtype), x.shape.size(), x.shape.data()});
      }
      const tb_trace flat{op.name.c_str(),   op.scope.c_str(), op.file.c_str(), op.failure.c_str(),
                          op.line,           op.step,          op.duration,     op.inputs.size(),
                          op.outputs.size(), operands.data()};
      if (callback != nullptr) callback(&flat, context);
    }
  });
  return unwrap(debugger).dropped_traces();
}

void tb_clear_issues(tb_debugger* debugger) { unwrap(debugger).clear_issues(); }
void tb_clear_traces(tb_debugger* debugger) { unwrap(debugger).clear_traces(); }

void tb_print_report(tb_debugger* debugger) {
  attempt([&] { write_to_stderr(unwrap(debugger).report()); });
}

void tb_break_on_severity(tb_debugger* debugger, tb_severity least, tb_hit_callback callback,
                          void* context) {
  break_on(debugger, static_cast<Severity>(least), callback, context);
}

void tb_break_on_rule(tb_debugger* debugger, uint32_t id, tb_hit_callback callback, void* context) {
  break_on(debugger, id, callback, context);
}

void tb_trap(const tb_hit* hit, void* /*context*/) {
  attempt([&] { trap_into_debugger(std::string(hit->text) + "\n"); });
}

int tb_triggered(tb_debugger* debugger) { return unwrap(debugger).triggered() ? 1 : 0; }
void tb_clear_triggered(tb_debugger* debugger) { unwrap(debugger).clear_triggered(); }

}  // extern "C"
