#include "unboxed.h"

#include <ATen/ops/_local_scalar_dense_ops.h>
#include <ATen/ops/_to_copy_ops.h>
#include <ATen/ops/add_ops.h>
#include <ATen/ops/addcdiv_ops.h>
#include <ATen/ops/addcmul_ops.h>
#include <ATen/ops/addmm_ops.h>
#include <ATen/ops/addr_ops.h>
#include <ATen/ops/bmm_ops.h>
#include <ATen/ops/copy_ops.h>
#include <ATen/ops/div_ops.h>
#include <ATen/ops/empty_ops.h>
#include <ATen/ops/empty_strided_ops.h>
#include <ATen/ops/fill_ops.h>
#include <ATen/ops/lerp_ops.h>
#include <ATen/ops/mm_ops.h>
#include <ATen/ops/mul_ops.h>
#include <ATen/ops/neg_ops.h>
#include <ATen/ops/pow_ops.h>
#include <ATen/ops/sqrt_ops.h>
#include <ATen/ops/sub_ops.h>
#include <ATen/ops/zero_ops.h>

#include <array>
#include <tuple>

#include "hook.h"

namespace tensorblame::pytorch {
namespace {

/// Values that point at the caller's tensors without counting a reference to them.
template <std::size_t Size>
class BorrowedValues {
 public:
  template <class... Arguments>
  explicit BorrowedValues(const Arguments&... arguments) : values_{borrow(arguments)...} {}
  ~BorrowedValues() {
    for (c10::IValue& value : values_) {
      if (value.isTensor()) value.toTensor().unsafeReleaseTensorImpl();
    }
  }
  BorrowedValues(const BorrowedValues&) = delete;
  BorrowedValues& operator=(const BorrowedValues&) = delete;

  Values operator*() const { return Values(values_.data(), Size); }

 private:
  template <class T>
  static c10::IValue borrow(const T& argument) {
    if constexpr (std::is_same_v<T, at::Tensor>) {
      using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
      return at::Tensor(Pointer::reclaim(argument.unsafeGetTensorImpl()));
    } else if constexpr (std::is_same_v<T, at::Scalar>) {
      return argument;
    } else {
      return {};  // None of these ops has axes, and its options show in its result.
    }
  }

  std::array<c10::IValue, Size> values_;
};

template <class Signature>
class UnboxedKernel;

template <class Return, class... Arguments>
class UnboxedKernel<Return(Arguments...)> : public c10::OperatorKernel {
 public:
  using Redispatch = Return (*)(c10::DispatchKeySet, Arguments...);

  UnboxedKernel(std::shared_ptr<const Operator> op, Redispatch redispatch)
      : op_(std::move(op)), redispatch_(redispatch) {}

  Return operator()(c10::DispatchKeySet keys, Arguments... arguments) {
    keys = keys & below_our_kernels;
    if constexpr (takes<std::optional<at::Layout>>) {
      // As in the kernel that this one replaces, the backend comes from the options. An op with no
      // tensor also leaves out the Python dispatcher, whose decompositions would call it again.
      if (!takes<const at::Tensor&>) keys = keys.remove(c10::DispatchKey::PythonDispatcher);
      const auto all = std::tie(arguments...);
      keys = keys | c10::DispatchKeySet(
                        c10::computeDispatchKey(std::get<std::optional<at::ScalarType>&>(all),
                                                std::get<std::optional<at::Layout>&>(all),
                                                std::get<std::optional<at::Device>&>(all)));
    }
    if (!should_record()) return redispatch_(keys, arguments...);
    const BorrowedValues<sizeof...(Arguments)> values(arguments...);
    ActiveCall call(*op_, *values);
    Return result = redispatch_(keys, arguments...);
    call.returned(*BorrowedValues<1>(result));
    return result;
  }

 private:
  template <class T>
  static constexpr bool takes = (std::is_same_v<Arguments, T> || ...);

  std::shared_ptr<const Operator> op_;
  Redispatch redispatch_;
};

template <class... Ops>
std::optional<c10::KernelFunction> first_match(const c10::OperatorName& name,
                                               const std::shared_ptr<const Operator>& op) {
  std::optional<c10::KernelFunction> kernel;
  const auto make_if_same = [&]<class Op>() {
    if (name.name != Op::name || name.overload_name != Op::overload_name) return;
    using Kernel = UnboxedKernel<typename Op::schema>;
    kernel = c10::KernelFunction::makeFromUnboxedFunctor<false, Kernel>(
        std::make_unique<Kernel>(op, &Op::redispatch));
  };
  (make_if_same.template operator()<Ops>(), ...);
  return kernel;
}

}  // namespace

std::optional<c10::KernelFunction> unboxed_kernel(const c10::OperatorHandle& handle,
                                                  const std::shared_ptr<const Operator>& op) {
  using namespace at::_ops;
  // addr_out is not here for speed. It tells `addr_` by its arguments' addresses, which boxing
  // changes.
  return first_match<addr_out, empty_memory_format, empty_strided, _to_copy, copy_, fill__Scalar,
                     zero_, _local_scalar_dense, add_Tensor, add__Tensor, sub_Tensor, sub__Tensor,
                     mul_Tensor, mul__Tensor, mul_Scalar, div_Tensor, div__Tensor, div_Scalar,
                     at::_ops::neg, at::_ops::sqrt, pow_Tensor_Scalar, lerp__Scalar, addcmul_,
                     addcdiv_, at::_ops::mm, at::_ops::bmm, at::_ops::addmm>(handle.operator_name(),
                                                                             op);
}

}  // namespace tensorblame::pytorch
