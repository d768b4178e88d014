#include "bindings.h"
#include "tensor/words.h"
#include "tensorblame/health.h"

namespace nb = nanobind;

namespace tensorblame::python {

nb::tuple to_tuple(const Dims& dims) {
  nb::list list;
  for (const std::int64_t value : dims) list.append(value);
  return nb::tuple(list);
}

nb::str to_python(std::string_view text) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size is passed.
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
}

nb::object make_report(const std::pair<std::string, std::string>& json_and_text) {
  return nb::module_::import_("tensorblame._display")
      .attr("report")(to_python(json_and_text.first), to_python(json_and_text.second));
}

DType dtype_from(std::string_view name) {
  if (const auto dtype = parse_dtype(name)) return *dtype;
  throw Error(std::string(name) + " is not a dtype");
}

}  // namespace tensorblame::python

NB_MODULE(_core, module) {
  using namespace tensorblame;
  // A debugger that holds a Python callback is often part of a cycle that lasts until exit.
  nb::set_leak_warnings(false);
  module.def("version", [] { return TENSORBLAME_VERSION; });
  const nb::exception<Error> error(module, "Error", PyExc_ValueError);
  // A message may quote a damaged file or a path, and those need not be UTF-8.
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Error& failure) {
          PyErr_SetObject(static_cast<PyObject*>(type),
                          python::to_python(std::string_view(failure.what())).ptr());
        }
      },
      error.ptr());
  const nb::exception<NumericsError> numerics_error(module, "NumericsError", error);
  python::bind_summary(module);
  python::bind_tensor(module);
  python::bind_debugger(module);
  python::bind_recording(module);
  python::bind_source(module);
  python::bind_parts(module);
  python::bind_diff(module);
  python::bind_onnx(module);
}
