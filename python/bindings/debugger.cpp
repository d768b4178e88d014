#include "tensorblame/debugger.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <deque>

#include "bindings.h"
#include "borrowed_view.h"
#include "frames.h"

namespace nb = nanobind;
using namespace nb::literals;

// A predicate takes the GIL while the debugger is locked, so no call may hold the GIL while it
// waits for that lock.
namespace tensorblame::python {
namespace {

/// The Python line that is calling.
class Caller {
 public:
  Caller() {
    const Frame frame = Frame::innermost();
    if (!frame || frame.code() == nullptr) return;
    file_ = to_utf8(frame.code()->co_filename);
    function_ = to_utf8(function_name(frame.code()));
    line_ = frame.line();
  }
  Location location() const { return {file_, line_, function_}; }

 private:
  std::string file_;
  std::string function_;
  std::uint32_t line_ = 0;
};

/// Arrays given by position or by keyword.
struct Operands {
  Operands(const nb::args& unnamed, const nb::kwargs& named) {
    for (const nb::handle array : unnamed) add("", array);
    for (const auto [name, array] : named) add(nb::cast<std::string>(name), array);
  }
  void add(std::string name, nb::handle array) {
    arrays.push_back(nb::borrow(array));
    list.emplace_back(std::move(name), views.emplace_back(array).dense());
  }

  std::vector<nb::object> arrays;
  std::deque<BorrowedView> views;
  std::vector<Named> list;
};

struct OpBlock {
  std::unique_ptr<Operands> inputs;
  std::optional<OpScope> scope;
};

struct ScopeBlock {
  Debugger& debugger;
  std::string name;
  std::optional<NameScope> scope;
};

Role role_named(std::string_view text) {
  const auto* found = std::ranges::find(role_names, text);
  if (found == role_names.end()) throw Error("a role is activation, weight, gradient or statistic");
  return static_cast<Role>(found - role_names.begin());
}

TensorSummary record(Debugger& self, std::string_view name, nb::handle array,
                     std::string_view role) {
  const BorrowedView view(array);
  const Caller caller;
  const nb::gil_scoped_release released;
  const Summary summary =
      view.sparse() ? self.record(name, *view.sparse(), role_named(role), caller.location())
                    : self.record(name, *view, role_named(role), caller.location());
  return {summary, view->dtype, view->shape};
}

using Predicate = std::function<bool(TensorSummary)>;

RuleId watch(Debugger& self, std::string_view rule, const std::optional<Predicate>& predicate) {
  if (!predicate) return self.watch(rule);
  return self.watch(Rule(rule, "predicate", [test = *predicate](const Observation& x) {
    return test({x.summary, x.dtype, x.shape});
  }));
}

void break_on(Debugger& self, const std::variant<RuleId, std::string>& on,
              const std::variant<std::string, std::function<void(Hit)>>& action) {
  const auto* rule = std::get_if<RuleId>(&on);
  const auto trigger =
      rule != nullptr ? Debugger::Trigger(*rule) : severity_named(std::get<std::string>(on));
  const auto* word = std::get_if<std::string>(&action);
  if (word == nullptr) return self.break_on(trigger, std::get<1>(action));
  if (*word == "pdb") {
    return self.break_on(trigger, [](const Hit& hit) {
      const nb::gil_scoped_acquire gil;
      nb::module_::import_("tensorblame._pdb").attr("pause_at_hit")(hit);
    });
  }
  if (*word != "flag" && *word != "raise" && *word != "trap") {
    throw Error("an action is a function, \"flag\", \"raise\", \"pdb\" or \"trap\"");
  }
  self.break_on(trigger, *word == "flag"    ? Action::flag
                         : *word == "raise" ? Action::raise
                                            : Action::trap);
}

nb::list describe(const std::vector<OpTrace::Operand>& operands) {
  nb::list list;
  for (const auto& x : operands)
    list.append(nb::make_tuple(x.name, name(x.dtype), to_tuple(x.shape)));
  return list;
}

void bind_results(nb::module_& module) {
  nb::class_<Hit>(module, "Hit", "A rule that held, or could not be checked if `error` is not 0.")
      .def_ro("rule", &Hit::rule)
      .def_ro("rule_id", &Hit::rule_id)
      .def_prop_ro("severity", [](const Hit& self) { return name(self.severity); })
      .def_prop_ro("tensor", [](const Hit& self) { return to_python(self.tensor); })
      .def_ro("op", &Hit::op)
      .def_prop_ro("file", [](const Hit& self) { return to_python(self.file); })
      .def_ro("line", &Hit::line)
      .def_ro("step", &Hit::step)
      .def_prop_ro("time", [](const Hit& self) { return static_cast<double>(self.time) / 1e9; })
      .def_prop_ro(
          "actual",
          [](const Hit& self) {
            nb::dict actual;
            for (const auto& [statistic, value] : self.actual) actual[statistic.c_str()] = value;
            return actual;
          },
          nb::sig("def actual(self) -> dict[str, float]"))
      .def_ro("message", &Hit::message)
      .def_ro("error", &Hit::error)
      .def("__repr__", &Hit::str);
  nb::class_<OpTrace>(module, "OpTrace", "An op that ran. Each operand is (name, dtype, shape).")
      .def_ro("name", &OpTrace::name)
      .def_ro("scope", &OpTrace::scope)
      .def_prop_ro(
          "inputs", [](const OpTrace& self) { return describe(self.inputs); },
          nb::sig("def inputs(self) -> list[tuple[str, str, tuple[int, ...]]]"))
      .def_prop_ro(
          "outputs", [](const OpTrace& self) { return describe(self.outputs); },
          nb::sig("def outputs(self) -> list[tuple[str, str, tuple[int, ...]]]"))
      .def_ro("file", &OpTrace::file)
      .def_ro("line", &OpTrace::line)
      .def_ro("step", &OpTrace::step)
      .def_prop_ro("seconds",
                   [](const OpTrace& self) { return static_cast<double>(self.duration) / 1e9; })
      .def_ro("failure", &OpTrace::failure);
  const nb::exception<Breakpoint> breakpoint(module, "Breakpoint", module.attr("Error"));
}

void bind_blocks(nb::module_& module) {
  nb::class_<OpBlock>(module, "OpBlock",
                      "An op in progress. If its block raises, the op has failed.")
      .def(
          "__enter__", [](OpBlock& self) -> OpBlock& { return self; }, nb::rv_policy::reference)
      .def("__exit__",
           [](OpBlock& self, const nb::args& raised) {
             const std::string reason = raised[0].is_none() ? "" : nb::repr(raised[1]).c_str();
             const nb::gil_scoped_release released;
             if (self.scope && !reason.empty()) self.scope->fail(reason);
             self.scope.reset();
           })
      .def("outputs", [](OpBlock& self, const nb::args& unnamed, const nb::kwargs& named) {
        const Operands outputs(unnamed, named);
        const nb::gil_scoped_release released;
        if (self.scope) self.scope->outputs(outputs.list);
      });
  nb::class_<ScopeBlock>(module, "ScopeBlock")
      .def("__enter__",
           [](ScopeBlock& self) { self.scope.emplace(self.debugger.scope(self.name)); })
      .def("__exit__", [](ScopeBlock& self, const nb::args& /*raised*/) { self.scope.reset(); });
}

}  // namespace

void bind_debugger(nb::module_& module) {
  bind_results(module);
  bind_blocks(module);
  const auto released = nb::call_guard<nb::gil_scoped_release>();
  const Debugger::Options usual;
  nb::class_<Debugger>(module, "Debugger",
                       "Checks tensors and ops as a program hands them over. It is thread-safe.")
      .def(
          "__init__",
          [](Debugger* self, bool keep_values, bool builtin_rules, std::size_t max_issues,
             std::size_t max_traces) {
            new (self) Debugger({true, keep_values, builtin_rules, max_issues, max_traces});
          },
          nb::kw_only(), "keep_values"_a = usual.keep_values,
          "builtin_rules"_a = usual.builtin_rules, "max_issues"_a = usual.max_issues,
          "max_traces"_a = usual.max_traces)
      .def_prop_rw("enabled", &Debugger::enabled, &Debugger::enable)
      .def_prop_ro("step", &Debugger::step)
      .def("record", record, "name"_a, "x"_a, "role"_a = "activation",
           "Summarise a tensor and check the rules on it.")
      .def(
          "expect",
          [](Debugger& self, std::string_view name, nb::handle array, nb::handle dtype,
             const std::vector<std::int64_t>& shape) {
            // np.float32 is a class, and torch.float32 prints with its package.
            const std::string text = nb::str(nb::getattr(dtype, "__name__", dtype)).c_str();
            const BorrowedView view(array);
            const Caller caller;
            const nb::gil_scoped_release unlocked;
            self.expect(name, *view, dtype_from(text.substr(text.rfind('.') + 1)), Dims(shape),
                        caller.location());
          },
          "name"_a, "x"_a, "dtype"_a, "shape"_a,
          "An error unless the tensor has this dtype and shape. -1 matches any extent.")
      .def(
          "summary",
          [](const Debugger& self, std::string_view name) -> std::optional<TensorSummary> {
            const auto recorded = self.find(name);
            if (!recorded) return std::nullopt;
            return TensorSummary{recorded->summary, recorded->dtype, recorded->shape};
          },
          "name"_a, released)
      .def("tensor", &Debugger::tensor, "name"_a, released,
           "A copy of its latest values, if they are kept.")
      .def(
          "op",
          [](Debugger& self, std::string_view name, const nb::args& unnamed,
             const nb::kwargs& named) {
            auto inputs = std::make_unique<Operands>(unnamed, named);
            OpScope scope = self.op(name, inputs->list, Caller().location());
            return OpBlock{std::move(inputs), std::move(scope)};
          },
          nb::keep_alive<0, 1>(),
          "Trace an op: `with debugger.op(\"add\", a, b) as op: op.outputs(a + b)`.")
      .def(
          "scope",
          [](Debugger& self, std::string name) { return ScopeBlock{self, std::move(name)}; },
          "name"_a, nb::keep_alive<0, 1>())
      .def("next_step", &Debugger::next_step, released)
      .def("watch", watch, "rule"_a, "predicate"_a = nb::none(), released,
           "Add a rule, or a pattern with a function of the summary. Returns its id.")
      .def(
          "watch_file",
          [](Debugger& self, const std::filesystem::path& path) {
            std::vector<RuleId> ids;
            for (Rule& rule : Rule::parse_file(path)) ids.push_back(self.watch(std::move(rule)));
            return ids;
          },
          "path"_a, released)
      .def("unwatch", &Debugger::unwatch, "rule"_a, released)
      .def("hit_count", &Debugger::hit_count, "rule"_a, released)
      .def("unmatched_rules", &Debugger::unmatched_rules, released)
      .def("issues", &Debugger::issues, released)
      .def("traces", &Debugger::traces, released)
      .def("dropped_issues", &Debugger::dropped_issues, released)
      .def("dropped_traces", &Debugger::dropped_traces, released)
      .def("clear_issues", &Debugger::clear_issues, released)
      .def("clear_traces", &Debugger::clear_traces, released)
      .def("clear_tensors", &Debugger::clear_tensors, released)
      .def("report", &Debugger::report, released)
      .def("break_on", break_on, "on"_a, "action"_a = "flag", released,
           "Break at a rule's id, or at a severity and above. The action is a function of the hit, "
           "or "
           "\"flag\", \"raise\", \"pdb\" or \"trap\".")
      .def("clear_breakpoints", &Debugger::clear_breakpoints, released)
      .def("triggered", &Debugger::triggered, released, "The first hit to reach a breakpoint.")
      .def("clear_triggered", &Debugger::clear_triggered, released);
}

}  // namespace tensorblame::python
