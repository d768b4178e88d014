#include <fmt/format.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "borrowed_view.h"
#include "kernels/convert.h"
#include "tensor/numpy_dtype.h"
#include "tensor/words.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensorblame::python {
namespace {

using Numbers = std::vector<std::int64_t>;

Tensor copy_array(nb::handle array) {
  const BorrowedView view(array);
  return view.sparse() ? view.sparse()->clone() : Tensor::copy_of(*view);
}

/// NumPy's basic indexing, with integers and slices.
Tensor index(Tensor tensor, nb::handle key) {
  const nb::tuple parts =
      nb::isinstance<nb::tuple>(key) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  std::int64_t axis = 0;
  for (const nb::handle part : parts) {
    if (std::cmp_greater_equal(axis, tensor.rank())) throw nb::index_error("too many indices");
    if (nb::isinstance<nb::slice>(part)) {
      Py_ssize_t start = 0;
      Py_ssize_t stop = 0;
      Py_ssize_t step = 0;
      if (PySlice_Unpack(part.ptr(), &start, &stop, &step) != 0) throw nb::python_error();
      tensor = tensor.slice(axis++, start, stop, step);
      continue;
    }
    const Py_ssize_t at = PyNumber_AsSsize_t(part.ptr(), PyExc_IndexError);
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    const std::int64_t extent = tensor.shape()[axis];
    if (at < -extent || at >= extent) throw nb::index_error("index out of range");
    tensor = tensor.select(axis, at);
  }
  return tensor;
}

nb::object item(const Tensor& self, const nb::args& where) {
  const Dims at(nb::cast<Numbers>(where));
  if (self.dtype() == DType::boolean) return nb::bool_(self.item<bool>(at));
  if (self.dtype() == DType::uint64) return nb::int_(self.item<std::uint64_t>(at));
  if (!can_be_non_finite(self.dtype())) return nb::int_(self.item<std::int64_t>(at));
  return nb::float_(self.item<double>(at));
}

nb::dict array_interface(const Tensor& self) {
  if (!self.device().is_cpu())
    throw Error("the tensor is on " + self.device().str() + ": move it to the cpu first");
  const View& view = self.view();
  nb::dict interface;
  interface["version"] = 3;
  interface["shape"] = to_tuple(view.shape);
  interface["strides"] = to_tuple(view.strides);
  // An empty tensor may have no address, and older releases of NumPy then take it for one number.
  const void* address = view.data != nullptr ? view.data : &self;
  interface["data"] = nb::make_tuple(std::bit_cast<std::uintptr_t>(address), !self.is_writable());
  const std::string_view code = numpy_code(view.dtype);
  interface["typestr"] = code.empty() ? fmt::format("|V{}", itemsize(view.dtype))
                                      : fmt::format("{}{}", view.byte_swapped ? '>' : '<', code);
  return interface;
}

}  // namespace

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor> tensor(module, "Tensor", "A small tensor that owns its memory.");
  tensor
      .def(
          "__init__", [](Tensor* self, nb::handle array) { new (self) Tensor(copy_array(array)); },
          "array"_a, "Copy any array.")
      .def_static(
          "zeros",
          [](const Numbers& shape, std::string_view dtype) {
            return Tensor(dtype_from(dtype), Dims(shape));
          },
          "shape"_a, "dtype"_a = "float32")
      .def_static(
          "coo",
          [](nb::handle indices, nb::handle values, const Numbers& shape) {
            return Tensor::coo(BorrowedView(indices).dense(), BorrowedView(values).dense(),
                               Dims(shape));
          },
          "indices"_a, "values"_a, "shape"_a)
      .def_static(
          "csr",
          [](nb::handle row_starts, nb::handle columns, nb::handle values, const Numbers& shape) {
            return Tensor::csr(BorrowedView(row_starts).dense(), BorrowedView(columns).dense(),
                               BorrowedView(values).dense(), Dims(shape));
          },
          "row_starts"_a, "columns"_a, "values"_a, "shape"_a)
      .def_static(
          "stack",
          [](const std::vector<Tensor>& tensors, std::int64_t axis) {
            return Tensor::stack(tensors, axis);
          },
          "tensors"_a, "axis"_a = 0)
      .def_prop_ro(
          "shape", [](const Tensor& self) { return to_tuple(self.shape()); },
          nb::sig("def shape(self) -> tuple[int, ...]"))
      .def_prop_ro("dtype", [](const Tensor& self) { return name(self.dtype()); })
      .def_prop_ro("device", [](const Tensor& self) { return self.device().str(); })
      .def_prop_ro("ndim", &Tensor::rank)
      .def_prop_ro("size", &Tensor::size)
      .def_prop_ro("nbytes", &Tensor::nbytes)
      .def_prop_ro("is_sparse", &Tensor::is_sparse)
      .def_prop_ro("__array_interface__", array_interface,
                   nb::sig("def __array_interface__(self) -> dict[str, object]"))
      .def("to", nb::overload_cast<std::string_view>(&Tensor::to, nb::const_), "device"_a)
      .def("to_dense", &Tensor::to_dense)
      .def("clone", &Tensor::clone)
      .def("to_float32",
           [](const Tensor& self) {
             return Tensor::copy_of(View(self.to_float32().data(), self.shape()));
           })
      .def(
          "numpy",
          [](nb::handle self) {
            return nb::module_::import_("tensorblame._arrays").attr("to_numpy")(self);
          },
          nb::sig("def numpy(self) -> typing.Any"),
          "With no copy. bfloat16 and float8 need ml_dtypes for that, and are otherwise widened to "
          "float32.")
      .def("tobytes",
           [](const Tensor& self) {
             const Tensor copy = Tensor::copy_of(self.view());
             return nb::bytes(copy.view().data, copy.nbytes());
           })
      .def("item", item, nb::sig("def item(self, *index: int) -> float"))
      .def("__bool__",
           [](const Tensor& self) {
             if (self.size() != 1)
               throw Error("only a tensor of one element is true or false: use .numpy().any()");
             return self.summary().zero == 0;
           })
      .def("__getitem__", index)
      .def("__setitem__",
           [](const Tensor& self, nb::handle key, double value) { index(self, key).fill(value); })
      .def("fill", &Tensor::fill, "value"_a)
      .def(
          "copy_from",
          [](Tensor& self, nb::handle array) { self.copy_from(BorrowedView(array).dense()); },
          "array"_a)
      .def("split", &Tensor::split, "batch_size"_a, "axis"_a = 0)
      .def("unstack", &Tensor::unstack, "axis"_a = 0)
      .def("bad_samples", &Tensor::bad_samples, "axis"_a = 0,
           "The entries along an axis that hold a NaN or Inf.")
      .def_prop_rw(
          "grad", &Tensor::gradient,
          [](Tensor& self, const std::optional<Tensor>& gradient) {
            gradient ? self.set_gradient(*gradient) : self.clear_gradient();
          },
          nb::for_setter(nb::arg("value").none()))
      .def_static("clear_all_gradients", &Tensor::clear_all_gradients)
      .def_static("enable_gradients", &Tensor::enable_gradients, "enabled"_a,
                  "For this thread. Returns the previous setting.")
      .def("__repr__", [](const Tensor& self) {
        return fmt::format("Tensor({}{})", name(self.dtype()), format_shape(self.shape()));
      });
  using enum Comparison;
  using Operator = std::pair<const char*, Comparison>;
  for (const auto& [method, comparison] :
       {Operator{"__lt__", less}, Operator{"__le__", less_equal}, Operator{"eq", equal},
        Operator{"ne", not_equal}, Operator{"__ge__", greater_equal},
        Operator{"__gt__", greater}}) {
    tensor.def(method, [how = comparison](const Tensor& self, double scalar) {
      return self.compare(how, scalar);
    });
  }
}

}  // namespace tensorblame::python
