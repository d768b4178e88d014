#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "analysis/blame/stored.h"
#include "bindings.h"
#include "formats/open.h"
#include "frames.h"
#include "module_names.h"
#include "python_host.h"
#include "record/environment.h"
#include "record/launch.h"
#include "report/text.h"
#include "report/verdict_report.h"
#include "source/trace_folder.h"

namespace nb = nanobind;
namespace fs = std::filesystem;

namespace tensorblame::python {
namespace {

void describe_stack(const std::vector<fs::path>& framework_folders,
                    const fs::path& standard_library, bool is_spawned, nb::handle module_call,
                    nb::handle backward_call) {
  StackRules rules{{},
                   standard_library / "",
                   is_spawned,
                   module_call.inc_ref().ptr(),
                   backward_call.inc_ref().ptr()};
  for (const fs::path& folder : framework_folders) rules.framework_folders.push_back(folder / "");
  become_host(std::move(rules));
}

}  // namespace

void bind_recording(nb::module_& module) {
  const auto without_gil = nb::call_guard<nb::gil_scoped_release>();
  using recorder::Settings;
  nb::class_<Launch>(module, "Launch")
      .def(
          "__init__",
          [](Launch* self, const std::optional<fs::path>& folder, bool stop,
             const std::vector<std::string>& rules, const std::vector<fs::path>& command,
             const std::string& level, const std::vector<std::string>& keep,
             const std::string& keep_op, const std::string& keep_step,
             std::optional<std::int64_t> budget, std::optional<std::int64_t> last,
             std::int64_t every, const std::string& steps, bool append) {
            if (last && *last < 1) throw Error("`last` must be 1 or more");
            new (self)
                Launch(folder,
                       {.stop_at_fault = stop,
                        .rules = rules,
                        .budget = static_cast<std::uint64_t>(budget.value_or(Settings().budget)),
                        .last = static_cast<std::uint64_t>(last.value_or(0)),
                        .every = every,
                        .steps = steps,
                        .level = recorder::level_named(level),
                        .keep = {keep, keep_op, keep_step}},
                       {command.begin(), command.end()}, append);
            recorder::start(self->settings());
          },
          nb::arg("folder").none(), nb::arg("stop"), nb::arg("rules"), nb::arg("command"),
          nb::arg("level"), nb::arg("keep"), nb::arg("keep_op"), nb::arg("keep_step"),
          nb::arg("budget").none(), nb::arg("last").none(), nb::arg("every"), nb::arg("steps"),
          nb::arg("append"))
      .def_prop_ro("trace", [](const Launch& self) { return self.settings().trace; })
      .def_prop_ro("environment",
                   [](const Launch& self) {
                     std::vector<std::pair<std::string, nb::bytes>> variables;
                     for (const auto& [name, value] : to_environment(self.settings())) {
                       variables.emplace_back(name, nb::bytes(value.data(), value.size()));
                     }
                     return variables;
                   })
      .def(
          "finish",
          [](Launch& self, bool failed) {
            recorder::finish(self.settings().trace);
            self.finish({.exit_status = failed ? 1 : 0});
          },
          nb::arg("failed"), without_gil);

  module.def(
      "why",
      [](std::vector<fs::path> traces) {
        return report_of([&] {
          if (traces.empty()) traces.push_back(latest_trace_folder());
          const Verdict verdict = make_verdict(*open_source(traces));
          return std::pair(verdict_json(verdict), verdict_text(verdict));
        });
      },
      nb::sig("def why(traces: list[str | os.PathLike[str]], /) -> dict[str, typing.Any]"));
  module.def("is_recording", recorder::is_open);
  module.def("is_skipping", [] { return !recorder::active(); });
  module.def("complete_step", [] { recorder::complete_step(); });
  module.def("name_source", recorder::name_source);
  module.def("flush", recorder::flush, without_gil);
  module.def("set_rank", recorder::set_rank);
  module.def("start_from_environment", recorder::start_from_environment);
  module.def("is_watching", recorder::is_watching);
  module.def("expect_named_outputs", recorder::expect_named_outputs);
  module.def("module_name", [](nb::handle running) {
    return std::string(text_of(module_name(running.ptr()).name));
  });
  module.def("finish_all", recorder::finish_all, without_gil);
  module.def("leave_notice", [](const fs::path& trace, const nb::str& text) {
    leave_notice(trace, to_utf8(text.ptr()));
  });
  nb::enum_<Missed>(module, "Missed").value("detail", Missed::detail).value("work", Missed::work);
  module.def("note_unobserved", [](const nb::str& what, Missed missed) {
    recorder::note_unobserved(intern(to_utf8(what.ptr())), nullptr, missed);
  });
  module.def("say", [](const nb::str& text) {
    std::string lines = "tensorblame: ";
    for (const std::string whole = to_utf8(text.ptr()); const auto line : split(whole, '\n'))
      lines += printable(line) + '\n';
    write_to_stderr(lines);
  });
  module.def("describe_stack", describe_stack, nb::arg("framework_folders"),
             nb::arg("standard_library"), nb::arg("is_spawned"), nb::arg("module_call"),
             nb::arg("backward_call"));
  module.def("describe_modules", [](nb::handle module_class, std::uintptr_t name_tensor) {
    set_module_class(module_class.ptr(), std::bit_cast<NameTensor>(name_tensor));
  });
}

}  // namespace tensorblame::python
