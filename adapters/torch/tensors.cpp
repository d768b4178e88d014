#include "tensors.h"

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>

#include <dlfcn.h>

#include <array>
#include <optional>
#include <unordered_map>

namespace tensorblame::pytorch {
namespace {

/// By name, because each release of PyTorch adds types.
std::optional<DType> translate(c10::ScalarType type) {
  static const auto table = [] {
    using enum DType;
    const std::unordered_map<std::string_view, DType> named{{"Double", float64},
                                                            {"Float", float32},
                                                            {"Half", float16},
                                                            {"BFloat16", bfloat16},
                                                            {"Char", int8},
                                                            {"Short", int16},
                                                            {"Int", int32},
                                                            {"Long", int64},
                                                            {"Byte", uint8},
                                                            {"UInt16", uint16},
                                                            {"UInt32", uint32},
                                                            {"UInt64", uint64},
                                                            {"Bool", boolean},
                                                            {"ComplexHalf", complex32},
                                                            {"ComplexFloat", complex64},
                                                            {"ComplexDouble", complex128},
                                                            {"BComplex32", bcomplex32},
                                                            {"QInt8", int8},
                                                            {"QUInt8", uint8},
                                                            {"QInt32", int32}};
    std::array<std::optional<DType>, c10::NumScalarTypes + 1> dtypes;
    for (std::size_t i = 0; i < c10::NumScalarTypes; ++i) {
      const std::string name = c10::toString(static_cast<c10::ScalarType>(i));
      const auto found = named.find(name);
      dtypes.at(i) = found != named.end() ? found->second : dtype_named("f" + name.substr(1));
    }
    return dtypes;
  }();
  return table[static_cast<std::size_t>(type)];
}

/// This accessor never throws, and leaves copy-on-write storage shared.
const std::byte* data_of(c10::StorageImpl* storage) {
  return static_cast<const std::byte*>(storage->_mutable_data_ptr_no_checks().get());
}

/// Through PyTorch's C interface, which spares this adapter CUDA's headers. Null without CUDA.
auto current_stream_function() {
  using Function = std::int32_t (*)(std::int32_t device, void** stream);
  static const auto function = [] {
    void* library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    return reinterpret_cast<Function>(
        library != nullptr ? dlsym(library, "aoti_torch_get_current_cuda_stream") : nullptr);
  }();
  return function;
}

/// An op's kernels go on the current stream of its tensors' device, and ours must follow them
/// there.
void place_on(c10::Device device, View& view) {
  view.device = device.is_cuda() ? Device{Device::Kind::cuda, device.index()} : Device{};
  view.stream = nullptr;
  if (device.is_cuda()) current_stream_function()(device.index(), &view.stream);
}

/// Null if tensors on this device can be read now.
const Name* obstacle_on(c10::Device device) {
  if (device.is_cpu()) return nullptr;
  if (!device.is_cuda() || current_stream_function() == nullptr)
    return intern("tensors on the " + c10::DeviceTypeName(device.type(), true) + " device");
  View view;
  place_on(device, view);
  return recorder::device_obstacle(view);
}

bool describe_strided(const at::TensorBase& tensor, Operand& operand) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  const std::optional<DType> dtype = translate(tensor.scalar_type());
  if (!dtype || !impl.has_storage() || impl.has_symbolic_sizes_strides()) return false;
  c10::StorageImpl* storage = impl.unsafe_storage().unsafeGetStorageImpl();
  const std::int64_t size = itemsize(*dtype);
  View& view = operand.view;
  view.dtype = *dtype;
  operand.base = data_of(storage);
  operand.capacity = static_cast<std::int64_t>(storage->nbytes());
  operand.may_be_loss = operand.capacity == size && impl.requires_grad();
  if (impl.is_nested()) {
    view = View(operand.base, *dtype, {operand.capacity / size});
  } else {
    const auto sizes = impl.sizes();
    const auto strides = impl.strides();
    view.shape.assign({sizes.data(), sizes.size()});
    view.strides.resize(sizes.size());
    std::int64_t last = impl.storage_offset();
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      view.strides[axis] = strides[axis] * size;
      last += (sizes[axis] - 1) * strides[axis];
    }
    // Sharded training frees a tensor's storage and keeps its shape.
    const bool is_backed = operand.base != nullptr && (last + 1) * size <= operand.capacity;
    if (!is_backed && impl.numel() > 0) return false;
    view.data = is_backed ? operand.base + impl.storage_offset() * size : operand.base;
  }
  place_on(tensor.device(), view);
  attach_buffer(tensor, storage, operand);
  return true;
}

}  // namespace

bool is_wrapper(const at::TensorBase& tensor) {
  using enum c10::DispatchKey;
  constexpr c10::DispatchKeySet wrappers(
      {Python, FuncTorchBatched, FuncTorchGradWrapper, Batched, Functionalize});
  return tensor.key_set().has_any(wrappers);
}

Readable describe(const at::TensorBase& tensor, Operand& operand) {
  if (is_wrapper(tensor) || tensor.is_mkldnn() ||
      (!tensor.is_cpu() && obstacle_on(tensor.device()) != nullptr))
    return Readable::no;
  const c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
  if (impl->is_sparse() || impl->is_sparse_compressed()) {
    const at::Tensor values = impl->is_sparse()
                                  ? static_cast<const at::SparseTensorImpl*>(impl)->values()
                                  : static_cast<const at::SparseCsrTensorImpl*>(impl)->values();
    return describe_strided(values, operand) ? Readable::packed : Readable::no;
  }
  if (!describe_strided(tensor, operand)) return Readable::no;
  return impl->is_nested() ? Readable::packed : Readable::yes;
}

Unreadable hidden_tensors() { return {intern("fake tensors, or a subclass that hides its data")}; }

Unreadable why_unreadable(const at::TensorBase& tensor) {
  if (is_wrapper(tensor)) return hidden_tensors();
  if (const Name* obstacle = obstacle_on(tensor.device())) {
    // Meta tensors have no values to miss, and an op that is captured does not run until a replay.
    const bool is_captured = obstacle->text == recorder::captured_ops;
    return {obstacle,
            tensor.is_meta() ? Missed::op
            : is_captured    ? Missed::detail
                             : Missed::work,
            tensor.is_meta()};
  }
  if (tensor.is_mkldnn()) return {intern("tensors in the mkldnn layout")};
  if (!translate(tensor.scalar_type())) {
    return {intern(std::string("tensors of type ") + c10::toString(tensor.scalar_type()))};
  }
  return {intern("tensors with no memory behind them")};
}

bool describe(c10::StorageImpl* storage, Operand& operand) {
  if (!attach_buffer_if_known(storage, operand) || data_of(storage) == nullptr ||
      obstacle_on(storage->device()) != nullptr)
    return false;
  if (!storage->device().is_cpu()) recorder::drain();  // A queued op has yet to give it its dtype.
  const DType dtype = recorder::snapshot(*operand.buffer).dtype;
  operand.base = data_of(storage);
  operand.capacity = static_cast<std::int64_t>(storage->nbytes());
  operand.view = View(operand.base, dtype, {operand.capacity / itemsize(dtype)});
  place_on(storage->device(), operand.view);
  return true;
}

bool shares_storage(const at::TensorBase& a, const at::TensorBase& b) {
  const c10::StorageImpl* storage =
      a.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
  return storage != nullptr &&
         storage == b.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
}

bool has_moved(const at::TensorBase& tensor, const Operand& operand) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  return impl.has_storage() &&
         data_of(impl.unsafe_storage().unsafeGetStorageImpl()) != operand.base;
}

bool was_written(const at::TensorBase& tensor, bool allocating_counts) {
  Operand operand;
  if (describe(tensor, operand) == Readable::no) return false;
  const Buffer buffer = recorder::snapshot(*operand.buffer);
  return buffer.writer.op != 0 &&
         (buffer.dtype == operand.view.dtype || operand.owner != nullptr) &&
         (allocating_counts || !buffer.blank);
}

void name_tensor(const at::TensorBase& tensor, const Name* name, Role role) {
  if (role == Role::weight) name_parameter(tensor.unsafeGetTensorImpl(), name);
  if (Operand operand; describe(tensor, operand) != Readable::no) {
    recorder::label(*operand.buffer, role, name);
  }
}

}  // namespace tensorblame::pytorch
