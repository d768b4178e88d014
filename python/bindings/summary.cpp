#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <functional>

#include "bindings.h"
#include "borrowed_view.h"
#include "tensorblame/health.h"

namespace nb = nanobind;

namespace tensorblame::python {
namespace {

TensorSummary summarize_array(nb::handle array, unsigned threads) {
  const BorrowedView view(array, BorrowedView::OnGpu::stay);
  const Summary summary = on_view(view, [&](const View& dense) {
    return view.sparse() ? view.sparse()->summary({.count = threads})
                         : summarize(dense, {.count = threads});
  });
  return {summary, view->dtype, view->shape};
}

std::vector<double> health_of(nb::handle array, std::string_view mode, std::int64_t tensor_id,
                              std::string_view slots) {
  const BorrowedView view(array, BorrowedView::OnGpu::stay);
  const HealthMode chosen = health_mode_named(mode);
  return on_view(view, [&](const View& dense) {
    return view.sparse() ? health(view.sparse()->summary(), dense.dtype, dense.shape, chosen,
                                  tensor_id, dtype_from(slots))
                         : health(dense, chosen, tensor_id, dtype_from(slots));
  });
}

std::string problem_of(nb::handle array, std::string_view message) {
  const BorrowedView view(array, BorrowedView::OnGpu::stay);
  return on_view(view, [&](const View& dense) {
    return view.sparse() ? numerics_problem(view.sparse()->summary(), message)
                         : numerics_problem(dense, message);
  });
}

std::string represent(const TensorSummary& self) {
  const Summary& s = self.values;
  std::string text =
      fmt::format("Summary({}[{}], nan={}, pos_inf={}, neg_inf={}, zero={}", name(self.dtype),
                  fmt::join(self.shape, ", "), s.nan, s.pos_inf, s.neg_inf, s.zero);
  if (s.finite() > 0) {
    text += fmt::format(", min={:.6g}, max={:.6g}, mean={:.6g}, std={:.6g}", s.min, s.max, s.mean,
                        s.std);
  }
  return text + ")";
}

}  // namespace

void bind_summary(nb::module_& module) {
  nb::class_<TensorSummary> summary(
      module, "Summary",
      "What one pass over a tensor yields. Statistics cover the finite elements, and are None if "
      "there is none.");
  const auto count = [&](const char* key, auto member, const char* doc) {
    summary.def_prop_ro(
        key, [member](const TensorSummary& self) { return std::invoke(member, self.values); }, doc);
  };
  const auto statistic = [&](const char* key, auto member, const char* doc) {
    const auto get = [member](const TensorSummary& self) -> std::optional<double> {
      if (self.values.finite() == 0) return std::nullopt;
      return std::invoke(member, self.values);
    };
    summary.def_prop_ro(key, get, doc);
  };
  count("count", &Summary::count, "How many elements there are.");
  count("nan", &Summary::nan, "How many are NaN.");
  count("pos_inf", &Summary::pos_inf, "How many are +Inf.");
  count("neg_inf", &Summary::neg_inf, "How many are -Inf.");
  count("zero", &Summary::zero, "How many are 0.0 or -0.0.");
  count("negative", &Summary::negative, "How many are finite and below zero.");
  count("positive", &Summary::positive, "How many are finite and above zero.");
  statistic("min", &Summary::min, "The lowest value.");
  statistic("max", &Summary::max, "The highest value.");
  statistic("abs_min", &Summary::abs_min, "The smallest magnitude.");
  statistic("abs_max", &Summary::abs_max, "The largest magnitude.");
  statistic("mean", &Summary::mean, "The mean.");
  statistic("abs_mean", &Summary::abs_mean, "The mean magnitude.");
  statistic("std", &Summary::std, "The standard deviation, with divisor n.");
  statistic("norm", &Summary::norm, "The L2 norm.");
  summary.def_prop_ro("dtype", [](const TensorSummary& self) { return name(self.dtype); })
      .def_prop_ro(
          "shape", [](const TensorSummary& self) { return to_tuple(self.shape); },
          nb::sig("def shape(self) -> tuple[int, ...]"))
      .def_prop_ro(
          "first_bad",
          [](const TensorSummary& self) {
            const std::int64_t position = self.values.first_bad;
            return position >= 0 ? std::optional(position) : std::nullopt;
          },
          "The row-major position of the first NaN or Inf.")
      .def("__repr__", represent);

  module.def("summarize", summarize_array, nb::arg("x").none(), nb::kw_only(),
             nb::arg("threads") = 0,
             "Counts and statistics of any array that speaks DLPack or the buffer protocol, in one "
             "pass and with no copy.\n\n"
             "`threads` limits the threads for a large array, and never changes the result.");
  module.def(
      "health", health_of, nb::arg("x"), nb::arg("mode"), nb::arg("tensor_id") = -1, nb::kw_only(),
      nb::arg("dtype") = "float64",
      "The slots of TensorFlow's DebugNumericSummaryV2, for a mode such as \"FULL_HEALTH\".\n\n"
      "`dtype` is the type that they are meant for, which limits `tensor_id`.");
  module.def(
      "check_numerics",
      [error = nb::handle(module.attr("NumericsError"))](nb::object array,
                                                         std::string_view message) {
        const std::string problem = problem_of(array, message);
        if (problem.empty()) return array;
        // A C++ exception would take longer than checking a tensor of 100,000 elements does.
        PyErr_SetObject(error.ptr(), to_python(problem).ptr());
        return nb::object();
      },
      nb::arg("x"), nb::arg("message") = "",
      nb::sig("def check_numerics(x: typing.Any, message: str = '') -> typing.Any"),
      "Return `x`, or raise NumericsError if it holds NaN or Inf.");
}

}  // namespace tensorblame::python
