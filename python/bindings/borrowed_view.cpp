#include "borrowed_view.h"

#include <dlpack/dlpack.h>
#include <fmt/format.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <optional>

#include "tensorblame/error.h"

namespace nb = nanobind;

namespace tensorblame::python {
namespace {

std::optional<DType> sized(std::size_t bytes, std::array<std::optional<DType>, 5> by_log_size) {
  const auto log_size = static_cast<std::size_t>(std::countr_zero(bytes));
  return std::has_single_bit(bytes) && log_size < by_log_size.size() ? by_log_size[log_size]
                                                                     : std::nullopt;
}

std::optional<DType> from_dlpack_type(int code, std::size_t bytes) {
  using enum DType;
  switch (code) {
    case kDLInt: return sized(bytes, {int8, int16, int32, int64});
    case kDLUInt: return sized(bytes, {uint8, uint16, uint32, uint64});
    case kDLFloat: return sized(bytes, {std::nullopt, float16, float32, float64});
    case kDLBfloat: return sized(bytes, {std::nullopt, bfloat16});
    case kDLComplex:
      return sized(bytes, {std::nullopt, std::nullopt, complex32, complex64, complex128});
    case kDLBool: return sized(bytes, {boolean});
    case kDLFloat8_e3m4: return float8_e3m4;
    case kDLFloat8_e4m3: return float8_e4m3;
    case kDLFloat8_e4m3b11fnuz: return float8_e4m3b11fnuz;
    case kDLFloat8_e4m3fn: return float8_e4m3fn;
    case kDLFloat8_e4m3fnuz: return float8_e4m3fnuz;
    case kDLFloat8_e5m2: return float8_e5m2;
    case kDLFloat8_e5m2fnuz: return float8_e5m2fnuz;
    case kDLFloat8_e8m0fnu: return float8_e8m0fnu;
    default: return std::nullopt;
  }
}

/// The DLPack code for a format of the struct module, or -1.
int code_of_format(std::string_view format) {
  if (format == "Zf" || format == "Zd" || format == "F" || format == "D") return kDLComplex;
  if (format.size() != 1) return -1;
  switch (format[0]) {
    case 'e':
    case 'f':
    case 'd': return kDLFloat;
    case '?': return kDLBool;
    default:
      if (std::string_view("bhilqn").contains(format[0])) return kDLInt;
      return std::string_view("BHILQN").contains(format[0]) ? kDLUInt : -1;
  }
}

[[noreturn]] void reject_dtype(std::string_view name) {
  throw nb::type_error(fmt::format("dtype {} is not supported", name).c_str());
}

void assign(View& view, const DLTensor& tensor) {
  const DLDeviceType device = tensor.device.device_type;
  const bool is_cuda = device == kDLCUDA || device == kDLCUDAManaged;
  if (!is_cuda && device != kDLCPU && device != kDLCUDAHost && device != kDLROCMHost)
    throw Error("the tensor is neither in the CPU's memory nor on a CUDA device: copy it to one");
  const auto dtype = from_dlpack_type(tensor.dtype.code, tensor.dtype.bits / 8);
  if (!dtype || tensor.dtype.lanes != 1) {
    throw nb::type_error(fmt::format("DLPack type {} with {} bits and {} lanes is not supported",
                                     tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes)
                             .c_str());
  }
  view = View(static_cast<const std::byte*>(tensor.data) + tensor.byte_offset, *dtype,
              Dims({tensor.shape, static_cast<std::size_t>(tensor.ndim)}));
  for (std::size_t axis = 0; tensor.strides != nullptr && axis < view.rank(); ++axis) {
    view.strides[axis] = tensor.strides[axis] * itemsize(*dtype);
  }
  // Its stream stays the legacy default one, which is the one that the producer was told of.
  if (is_cuda) view.device = {Device::Kind::cuda, tensor.device.device_id};
  if (tensor.data == nullptr && view.size() > 0) throw Error("the tensor has no memory behind it");
}

}  // namespace

BorrowedView::BorrowedView(nb::handle array, OnGpu on_gpu) {
  if (!from_buffer(array) && !from_array_struct(array) && !from_exchange_api(array) &&
      !from_tensor(array))
    from_description(array);
  if (on_gpu == OnGpu::copy_to_host && !view_.device.is_cpu())
    view_ = host_copy_.emplace(Tensor::copy_of(view_)).view();
}

BorrowedView::~BorrowedView() {
  if (buffer_.obj != nullptr) PyBuffer_Release(&buffer_);
}

bool BorrowedView::from_tensor(nb::handle array) {
  if (!nb::isinstance<Tensor>(array)) return false;
  const auto& tensor = nb::cast<const Tensor&>(array);
  if (tensor.is_sparse()) {
    sparse_ = tensor;
    view_.dtype = tensor.dtype();
    view_.shape = tensor.shape();
  } else {
    view_ = tensor.view();
  }
  return true;
}

bool BorrowedView::from_buffer(nb::handle array) {
  if (PyObject_CheckBuffer(array.ptr()) == 0) return false;
  if (PyObject_GetBuffer(array.ptr(), &buffer_, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    return false;
  }
  std::string_view format = buffer_.format;
  const bool big_endian = format.starts_with('>') || format.starts_with('!');
  format.remove_prefix(std::min(format.find_first_not_of("@=<>!^"), format.size()));
  const auto dtype = from_dlpack_type(code_of_format(format), buffer_.itemsize);
  if (!dtype) {
    PyBuffer_Release(&buffer_);
    return false;
  }
  const auto rank = static_cast<std::size_t>(buffer_.ndim);
  view_ = View(buffer_.buf, *dtype, Dims({buffer_.shape, rank}));
  if (buffer_.strides != nullptr) view_.strides.assign({buffer_.strides, rank});
  view_.byte_swapped = big_endian;
  return true;
}

/// DLPack's C interface, which spares PyTorch's `__dlpack__` its microseconds of Python.
bool BorrowedView::from_exchange_api(nb::handle array) {
  static const nb::handle attribute = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  static const nb::handle is_negated = PyUnicode_InternFromString("is_neg");
  const nb::object capsule = nb::getattr(array.type(), attribute, nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return false;
  const auto* api = static_cast<const DLPackExchangeAPI*>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (api->header.version.major != DLPACK_MAJOR_VERSION) return false;
  DLManagedTensorVersioned* managed = nullptr;
  if (api->managed_tensor_from_py_object_no_sync(array.ptr(), &managed) != 0) {
    PyErr_Clear();
    return false;
  }
  owner_ = nb::capsule(managed, [](void* owned) noexcept {
    auto* tensor = static_cast<DLManagedTensorVersioned*>(owned);
    if (tensor->deleter != nullptr) tensor->deleter(tensor);
  });
  // PyTorch keeps a lazy negation as a flag, which DLPack cannot express.
  const nb::object negated = nb::getattr(array, is_negated, nb::none());
  if (!negated.is_none() && negated().is(Py_True)) return false;
  assign(view_, managed->dl_tensor);
  // This interface does no waiting of its own: the consumer works on the producer's stream.
  if (!view_.device.is_cpu() && api->current_work_stream(managed->dl_tensor.device.device_type,
                                                         view_.device.index, &view_.stream) != 0)
    throw nb::python_error();
  return true;
}

/// For NumPy arrays in the dtypes of ml_dtypes, such as bfloat16, which speak neither protocol.
bool BorrowedView::from_array_struct(nb::handle array) {
  struct Interface {  // NumPy's PyArrayInterface.
    int two;
    int rank;
    char kind;
    int itemsize;
    int flags;
    const std::int64_t* shape;
    const std::int64_t* strides;
    const void* data;
  };
  static const nb::handle attribute = PyUnicode_InternFromString("__array_struct__");
  static const nb::handle dtype_attribute = PyUnicode_InternFromString("dtype");
  static const nb::handle type_attribute = PyUnicode_InternFromString("type");
  if (PyObject_CheckBuffer(array.ptr()) == 0) return false;
  const nb::object capsule = nb::getattr(array, attribute, nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), nullptr) == 0) return false;
  const nb::object scalar_type = array.attr(dtype_attribute).attr(type_attribute);
  const std::string_view name = PyType_Check(scalar_type.ptr())
                                    ? reinterpret_cast<PyTypeObject*>(scalar_type.ptr())->tp_name
                                    : "";
  const auto dtype = dtype_named(name.substr(name.rfind('.') + 1));
  const auto& described =
      *static_cast<const Interface*>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
  if (!dtype || itemsize(*dtype) != described.itemsize) {
    const nb::object full_name = array.attr(dtype_attribute).attr("name");
    reject_dtype(nb::cast<std::string_view>(full_name));
  }
  owner_ = capsule;
  const auto rank = static_cast<std::size_t>(described.rank);
  view_ = View(described.data, *dtype, Dims({described.shape, rank}));
  if (described.strides != nullptr) view_.strides.assign({described.strides, rank});
  constexpr int not_swapped = 0x200;
  view_.byte_swapped = (described.flags & not_swapped) == 0;
  return true;
}

void BorrowedView::from_description(nb::handle array) {
  owner_ = nb::module_::import_("tensorblame._arrays").attr("describe")(array);
  if (from_tensor(owner_)) return;
  if (PyCapsule_IsValid(owner_.ptr(), "dltensor_versioned") != 0) {
    const void* managed = PyCapsule_GetPointer(owner_.ptr(), "dltensor_versioned");
    return assign(view_, static_cast<const DLManagedTensorVersioned*>(managed)->dl_tensor);
  }
  if (PyCapsule_IsValid(owner_.ptr(), "dltensor") != 0) {
    const void* managed = PyCapsule_GetPointer(owner_.ptr(), "dltensor");
    return assign(view_, static_cast<const DLManagedTensor*>(managed)->dl_tensor);
  }
  const auto dtype_name = nb::cast<std::string_view>(owner_.attr("dtype"));
  const auto dtype = dtype_named(dtype_name);
  if (!dtype) reject_dtype(dtype_name);
  view_ = View(PyLong_AsVoidPtr(owner_.attr("address").ptr()), *dtype,
               Dims(nb::cast<std::vector<std::int64_t>>(owner_.attr("shape"))));
  view_.strides.assign(nb::cast<std::vector<std::int64_t>>(owner_.attr("strides")));
}

}  // namespace tensorblame::python
