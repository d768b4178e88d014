#pragma once

#include <nanobind/nanobind.h>

namespace tensorblame::python {

void bind_summary(nanobind::module_& module);
void bind_recording(nanobind::module_& module);

}  // namespace tensorblame::python
