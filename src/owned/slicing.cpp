#include <fmt/format.h>

#include "kernels/summarize.h"
#include "owned/tensor_state.h"

namespace tensorblame {
namespace {

Dims without(const Dims& dims, std::size_t axis) {
  Dims rest;
  for (std::size_t i = 0; i < dims.size(); ++i) {
    if (i != axis) rest.push_back(dims[i]);
  }
  return rest;
}

}  // namespace

Tensor Tensor::alias(const View& part) const {
  Tensor result = borrow(part, state_->owner);
  result.state_->writable = state_->writable;
  return result;
}

std::size_t Tensor::axis_index(std::int64_t axis) const {
  const auto axes = static_cast<std::int64_t>(rank());
  if (axis < -axes || axis >= axes) {
    throw Error(fmt::format("a tensor of rank {} has no axis {}", axes, axis));
  }
  return axis < 0 ? axis + axes : axis;
}

Tensor Tensor::slice(std::int64_t axis, std::int64_t start, std::int64_t stop,
                     std::int64_t step) const {
  if (step == 0) throw Error("a slice's step cannot be 0");
  const std::size_t at = axis_index(axis);
  const std::int64_t extent = shape()[at];
  step = std::clamp(step, -extent - 1, extent + 1);
  // As in NumPy: bounds count from the end if negative, and are then clamped.
  const auto bound = [&](std::int64_t index) {
    const std::int64_t lowest = step < 0 ? -1 : 0;
    return std::clamp(index < 0 ? index + extent : index, lowest, extent + lowest);
  };
  const std::int64_t span = step > 0 ? bound(stop) - bound(start) : bound(start) - bound(stop);
  View part = view().narrow(at, span > 0 ? bound(start) : 0, 0);
  part.shape[at] = span > 0 ? (span - 1) / std::abs(step) + 1 : 0;
  part.strides[at] *= step;
  return alias(part);
}

Tensor Tensor::select(std::int64_t axis, std::int64_t index) const {
  const std::size_t at = axis_index(axis);
  const std::int64_t extent = shape()[at];
  if (index < -extent || index >= extent) {
    throw Error(
        fmt::format("index {} is outside axis {}, which has {} entries", index, at, extent));
  }
  View part = view().narrow(at, index < 0 ? index + extent : index, 1);
  part.shape = without(part.shape, at);
  part.strides = without(part.strides, at);
  return alias(part);
}

std::vector<Tensor> Tensor::split(std::int64_t batch_size, std::int64_t axis) const {
  if (batch_size <= 0) throw Error(fmt::format("cannot split into batches of {}", batch_size));
  const std::int64_t extent = shape()[axis_index(axis)];
  batch_size = std::min(batch_size, extent);
  std::vector<Tensor> batches;
  for (std::int64_t start = 0; start < extent; start += batch_size) {
    batches.push_back(slice(axis, start, start + batch_size));
  }
  return batches;
}

std::vector<Tensor> Tensor::unstack(std::int64_t axis) const {
  std::vector<Tensor> entries;
  entries.reserve(shape()[axis_index(axis)]);
  for (std::int64_t i = 0; i < shape()[axis_index(axis)]; ++i) entries.push_back(select(axis, i));
  return entries;
}

Tensor Tensor::stack(std::span<const Tensor> tensors, std::int64_t axis) {
  if (tensors.empty()) throw Error("cannot stack no tensors");
  Dims shape = tensors[0].shape();
  shape.push_back(std::ssize(tensors));
  const auto axes = static_cast<std::int64_t>(shape.size());
  if (axis >= -axes && axis < axes) {
    std::rotate(shape.begin() + (axis + axes) % axes, shape.end() - 1, shape.end());
  }
  const Tensor stacked(tensors[0].dtype(), shape);
  for (std::int64_t i = 0; i < std::ssize(tensors); ++i) {
    stacked.select(axis, i).copy_from(tensors[i].view());
  }
  return stacked;
}

std::vector<std::int64_t> Tensor::bad_samples(std::int64_t axis) const {
  const std::size_t at = axis_index(axis);
  std::vector<std::int64_t> samples;
  // By halves, so that a clean stretch is read once and in its own memory order.
  const auto search = [&](const auto& self, std::int64_t start, std::int64_t length) -> void {
    const Summary part = summarize_unlocated(view().narrow(at, start, length));
    if (part.non_finite() == 0) return;
    if (length == 1 || part.finite() == 0) {
      for (std::int64_t i = start; i < start + length; ++i) samples.push_back(i);
      return;
    }
    self(self, start, length / 2);
    self(self, start + length / 2, length - length / 2);
  };
  search(search, 0, shape()[at]);
  return samples;
}

}  // namespace tensorblame
