#include "analysis/diff/diff.h"

#include <fmt/format.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "analysis/diff/bounds.h"
#include "bindings.h"
#include "borrowed_view.h"
#include "formats/open.h"
#include "report/diff_report.h"

namespace nb = nanobind;
namespace fs = std::filesystem;
using namespace nb::literals;

namespace tensorblame::python {
namespace {

struct ShapedDifference : Difference {
  Dims shape;
};

ShapedDifference compare_arrays(nb::handle reference, nb::handle candidate, double rtol,
                                double atol, unsigned threads) {
  const BorrowedView left(reference, BorrowedView::OnGpu::stay);
  const BorrowedView right(candidate, BorrowedView::OnGpu::stay);
  return on_view(left, [&](const View& /*view*/) {
    const auto left_dense = left.sparse() ? std::optional(left.sparse()->to_dense()) : std::nullopt;
    const auto right_dense =
        right.sparse() ? std::optional(right.sparse()->to_dense()) : std::nullopt;
    return ShapedDifference{
        compare(left_dense ? left_dense->view() : *left, right_dense ? right_dense->view() : *right,
                {rtol, atol}, {.count = threads}),
        left->shape};
  });
}

void bind_compare(nb::module_& module) {
  nb::class_<ShapedDifference> difference(module, "Difference",
                                          "How a candidate differs from a reference. A NaN or Inf "
                                          "on one side only makes every error infinite.");
  const auto number = [&](const char* key, auto member, const char* doc) {
    difference.def_prop_ro(
        key, [member](const ShapedDifference& self) { return self.*member; }, doc);
  };
  const auto index = [&](const char* key, std::int64_t Difference::* member, const char* doc) {
    const auto get = [member](const ShapedDifference& self) -> nb::object {
      return self.*member < 0 ? nb::none()
                              : nb::object(to_tuple(unravel(self.*member, self.shape)));
    };
    difference.def_prop_ro(
        key, get, doc, nb::sig(fmt::format("def {}(self) -> tuple[int, ...] | None", key).c_str()));
  };
  number("count", &Difference::count, "How many elements there are.");
  number("outside", &Difference::outside, "How many are beyond the tolerance.");
  number("mismatched", &Difference::mismatched, "How many have a NaN or Inf on one side only.");
  number("max_abs", &Difference::max_abs, "The largest absolute error.");
  number("mean_abs", &Difference::mean_abs, "The mean absolute error.");
  number("rel_error", &Difference::rel_error,
         "The L2 norm of the error over that of the reference.");
  number("cosine", &Difference::cosine, "The cosine of the angle between the two.");
  number("max_ulp", &Difference::max_ulp, "The largest error in steps of the coarser dtype.");
  index("max_abs_at", &Difference::max_abs_at, "The index of the largest error.");
  index("first", &Difference::first, "The index of the first element that differs at all.");
  difference.def("__repr__", [](const ShapedDifference& self) {
    return fmt::format(
        "Difference(max_abs={:.6g}, mean_abs={:.6g}, rel_error={:.6g}, cosine={:.8g}, "
        "max_ulp={:.6g}, outside={} of {})",
        self.max_abs, self.mean_abs, self.rel_error, self.cosine, self.max_ulp, self.outside,
        self.count);
  });

  module.def("compare", compare_arrays, "a"_a.none(), "b"_a.none(), nb::kw_only(),
             "rtol"_a = Tolerance().rtol, "atol"_a = Tolerance().atol, "threads"_a = 0,
             "Compare `b` with the reference `a` in one pass. They have one shape, and any dtypes "
             "and strides.");
}

}  // namespace

void bind_diff(nb::module_& module) {
  bind_compare(module);
  module.def(
      "diff",
      [](const fs::path& reference, const fs::path& candidate,
         const std::vector<std::pair<std::string, std::string>>& map, bool exact,
         const std::string& precision, std::optional<double> max_abs,
         std::optional<double> mean_abs, const std::optional<fs::path>& tolerances,
         const fs::path& python) {
        DiffOptions options{map, exact, precision, {max_abs, mean_abs}, {}, python};
        if (tolerances) options.tolerances = read_tolerances(*tolerances);
        return report_of([&] {
          const Diff result = diff(*open_source(reference), *open_source(candidate), options);
          return std::pair(diff_json(result), diff_text(result, DiffRows::usual));
        });
      },
      "reference"_a, "candidate"_a, "map"_a, "exact"_a, "precision"_a, "max_abs"_a.none(),
      "mean_abs"_a.none(), "tolerances"_a.none(), "python"_a);
}

}  // namespace tensorblame::python
