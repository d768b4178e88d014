#include "bindings.h"
#include "tensorblame/error.h"

NB_MODULE(_core, module) {
  module.def("version", [] { return TENSORBLAME_VERSION; });
  const nanobind::exception<tensorblame::Error> error(module, "Error", PyExc_RuntimeError);
  tensorblame::python::bind_summary(module);
  tensorblame::python::bind_recording(module);
}
