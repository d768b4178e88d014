#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>
#include <utility>

#include "tensorblame/summary.h"

namespace tensorblame::python {

/// A summary, with what it is a summary of.
struct TensorSummary {
  Summary values;
  DType dtype;
  Dims shape;
};

nanobind::tuple to_tuple(const Dims& dims);

/// Bytes that are not UTF-8 survive, as they do in a path.
nanobind::str to_python(std::string_view text);

/// A dict of the JSON document, which shows itself in a notebook as the text.
nanobind::object make_report(const std::pair<std::string, std::string>& json_and_text);

DType dtype_from(std::string_view name);

/// Calls `make` without the GIL.
template <class Make>
nanobind::object report_of(Make make) {
  const auto unlocked = [&] {
    const nanobind::gil_scoped_release released;
    return make();
  };
  return make_report(unlocked());
}

void bind_tensor(nanobind::module_& module);
void bind_debugger(nanobind::module_& module);
void bind_source(nanobind::module_& module);
void bind_summary(nanobind::module_& module);
void bind_onnx(nanobind::module_& module);
void bind_parts(nanobind::module_& module);
void bind_diff(nanobind::module_& module);
void bind_recording(nanobind::module_& module);

}  // namespace tensorblame::python
