// Making, reading and writing tensors.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstring>

#include "kernels/convert.h"
#include "kernels/cuda/device.h"
#include "kernels/decode.h"
#include "owned/tensor_state.h"

namespace tensorblame {
namespace {

std::byte* writable(const std::byte* address) { return const_cast<std::byte*>(address); }

/// Calls `write(address)` for each element, in row-major order.
template <class Write>
void for_each_address(const View& view, Write write) {
  if (view.size() == 0) return;
  const Layout layout(view, Layout::Order::row_major);
  layout.for_each_row(0, view.size(), [&](const std::byte* row, std::int64_t length) {
    for (std::int64_t i = 0; i < length; ++i) write(writable(row + i * layout.row_stride()));
  });
}

}  // namespace

bool holds(double left, Comparison comparison, double right) {
  switch (comparison) {
    case Comparison::less: return left < right;
    case Comparison::less_equal: return left <= right;
    case Comparison::equal: return left == right;
    case Comparison::not_equal: return left != right;
    case Comparison::greater_equal: return left >= right;
    default: return left > right;
  }
}

Tensor::Tensor(DType dtype, const Dims& shape) : state_(std::make_shared<State>()) {
  state_->view = View(nullptr, dtype, shape);
  const std::int64_t bytes = state_->view.size() * itemsize(dtype);
  state_->owner =
      std::shared_ptr<void>(std::calloc(std::max<std::int64_t>(bytes, 1), 1), std::free);
  if (state_->owner == nullptr)
    throw Error(fmt::format("no memory for a tensor of {} bytes", bytes));
  state_->view.data = state_->owner.get();
  state_->writable = true;
}

Tensor Tensor::copy_of(const View& view) {
  Tensor copy(view.dtype, view.shape);
  copy_dense(view, writable(copy.view().bytes()));
  return copy;
}

Tensor Tensor::borrow(const View& view, std::shared_ptr<const void> owner) {
  auto state = std::make_shared<State>();
  state->owner = std::move(owner);
  state->view = view;
  return Tensor(std::move(state));
}

const Dims& Tensor::shape() const {
  return is_sparse() ? state_->sparse->shape : state_->view.shape;
}
DType Tensor::dtype() const { return state_->view.dtype; }
bool Tensor::is_sparse() const { return state_->sparse.has_value(); }
bool Tensor::is_writable() const { return state_->writable && !is_sparse(); }

std::int64_t Tensor::nbytes() const {
  return state_->view.size() * (itemsize(dtype()) + (is_sparse() ? itemsize(DType::int64) : 0));
}

Device Tensor::device() const { return state_->view.device; }

Tensor Tensor::to(const Device& target) const {
  if (target == device()) return *this;
  Tensor on_host = copy_of(to_dense().view());
  if (target.is_cpu()) return on_host;
  try {
    const auto memory =
        cuda::upload({on_host.view().bytes(), static_cast<std::size_t>(on_host.nbytes())}, target);
    View moved(memory.get(), dtype(), shape());
    moved.device = target;
    return borrow(moved, memory);
  } catch (const Error& error) {
    throw Error(fmt::format("cannot move a tensor to {}: {}", target.str(), error.what()));
  }
}

const View& Tensor::view() const {
  if (is_sparse()) throw Error("this needs a dense tensor: call to_dense first");
  return state_->view;
}

Tensor Tensor::clone() const {
  Tensor copy = copy_of(state_->view);
  copy.state_->sparse = state_->sparse;
  return copy.to(device());
}

std::vector<float> Tensor::to_float32() const {
  std::vector<float> values;
  values.reserve(size());
  for_each_value(to(Device()).to_dense().view(),
                 [&](double value) { values.push_back(static_cast<float>(value)); });
  return values;
}

const std::byte* Tensor::find(const Dims& index) const {
  Dims exact = index;
  if (index.empty() && size() == 1) exact = unravel(0, shape());
  bool inside = exact.size() == rank();
  std::int64_t position = 0;
  for (std::size_t axis = 0; inside && axis < rank(); ++axis) {
    if (exact[axis] < 0) exact[axis] += shape()[axis];
    inside = exact[axis] >= 0 && exact[axis] < shape()[axis];
    if (inside) position = position * shape()[axis] + exact[axis];
  }
  if (!inside) {
    throw Error(fmt::format("[{}] is not an element of a tensor of shape [{}]",
                            fmt::join(index, ", "), fmt::join(shape(), ", ")));
  }
  if (!is_sparse()) return state_->view.address(exact);
  const auto& positions = state_->sparse->positions;
  const auto found = std::ranges::lower_bound(positions, position);
  const bool is_stored = found != positions.end() && *found == position;
  return is_stored ? state_->view.address({found - positions.begin()}) : nullptr;
}

double Tensor::at(const Dims& index) const {
  const std::byte* address = find(index);
  return address != nullptr ? read_element(state_->view, address) : 0;
}

std::variant<std::int64_t, std::uint64_t, double> Tensor::exact_item(const Dims& index) const {
  if (is_complex(dtype())) throw Error("item reads real numbers, and this tensor is complex");
  const std::byte* address = find(index);
  if (address == nullptr || (dtype() != DType::int64 && dtype() != DType::uint64)) return at(index);
  View element = state_->view;
  element.data = address;
  element.shape = element.strides = {};
  std::uint64_t bits = 0;
  copy_dense(element, reinterpret_cast<std::byte*>(&bits));
  if (dtype() == DType::uint64) return bits;
  return static_cast<std::int64_t>(bits);
}

void Tensor::reject_item(const Dims& index, DType wanted) const {
  const auto text = [](auto value) { return fmt::to_string(value); };
  throw Error(fmt::format("{} cannot hold {}", name(wanted), std::visit(text, exact_item(index))));
}

void Tensor::require_writable() const {
  if (!device().is_cpu()) throw Error("a tensor on a GPU cannot be written: move it to the cpu");
  if (!is_writable()) throw Error("this tensor is sparse or borrowed: write to to_dense().clone()");
}

void Tensor::set(const Dims& index, double value) {
  require_writable();
  write_element(dtype(), value, writable(find(index)));
}

void Tensor::fill(double value) {
  require_writable();
  std::array<std::byte, itemsize(DType::complex128)> element{};
  write_element(dtype(), value, element.data());
  for_each_address(view(),
                   [&](std::byte* at) { std::memcpy(at, element.data(), itemsize(dtype())); });
}

void Tensor::copy_from(const View& values) {
  require_writable();
  if (values.dtype != dtype() || values.shape != shape()) {
    throw Error(fmt::format("cannot copy {}[{}] into {}[{}]", name(values.dtype),
                            fmt::join(values.shape, ", "), name(dtype()),
                            fmt::join(shape(), ", ")));
  }
  const Tensor source = copy_of(values);  // The two may overlap.
  const std::byte* next = source.view().bytes();
  for_each_address(view(), [&](std::byte* at) {
    std::memcpy(at, std::exchange(next, next + itemsize(dtype())), itemsize(dtype()));
  });
}

Tensor Tensor::compare(Comparison comparison, double scalar) const {
  Tensor result(DType::boolean, shape());
  std::byte* next = writable(result.view().bytes());
  for_each_value(to_dense().view(), [&](double value) {
    *next++ = static_cast<std::byte>(holds(value, comparison, scalar));
  });
  return result;
}

}  // namespace tensorblame
