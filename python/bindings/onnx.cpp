#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>

#include <deque>

#include "bindings.h"
#include "borrowed_view.h"
#include "onnx/graph.h"

namespace nb = nanobind;

namespace tensorblame::python {

void bind_onnx(nb::module_& module) {
  nb::class_<onnx::Graph>(module, "OnnxGraph")
      .def(nb::init<const std::filesystem::path&>(), nb::arg("model"))
      .def("exposing_suffix",
           [](const onnx::Graph& self) {
             const std::string suffix = self.exposing_suffix();
             return nb::bytes(suffix.data(), suffix.size());
           })
      .def(
          "record",
          [](onnx::Graph& self, const nb::dict& values, const nb::dict& results) {
            std::deque<BorrowedView> held;
            const auto views_of = [&](const nb::dict& arrays) {
              onnx::Graph::Tensors views;
              for (const auto& [name, array] : arrays)
                views.emplace(nb::cast<std::string>(name), *held.emplace_back(array));
              return views;
            };
            const auto value_views = views_of(values);
            const auto result_views = views_of(results);
            const nb::gil_scoped_release released;
            self.record(value_views, result_views);
          },
          nb::arg("values"), nb::arg("results"),
          nb::sig("def record(self, values: dict[str, typing.Any], results: dict[str, typing.Any]) "
                  "-> None"));
}

}  // namespace tensorblame::python
