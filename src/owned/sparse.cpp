#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstring>
#include <numeric>

#include "kernels/convert.h"
#include "kernels/decode.h"
#include "owned/tensor_state.h"

namespace tensorblame {
namespace {

std::vector<std::int64_t> read_indices(const View& view, std::string_view what) {
  if (can_be_non_finite(view.dtype)) {
    throw Error(fmt::format("{} must be integers, not {}", what, name(view.dtype)));
  }
  std::vector<std::int64_t> indices;
  indices.reserve(view.size());
  for_each_value(view, [&](double value) {
    indices.push_back(static_cast<std::int64_t>(std::min(value, 0x1p62)));
  });
  return indices;
}

std::int64_t checked(std::int64_t index, std::int64_t extent) {
  if (index >= 0 && index < extent) return index;
  throw Error(fmt::format("sparse index {} is outside an axis of {} entries", index, extent));
}

void add_into(std::byte* total, const std::byte* addend, DType dtype) {
  const View part(nullptr, is_complex(dtype) ? complex_part(dtype) : dtype, {});
  for (int at = 0; at < itemsize(dtype); at += itemsize(part.dtype)) {
    const double sum = read_element(part, total + at) + read_element(part, addend + at);
    write_element(part.dtype, dtype == DType::boolean ? std::min(sum, 1.0) : sum, total + at);
  }
}

}  // namespace

Tensor Tensor::coo(const View& indices, const View& values, const Dims& shape) {
  if (indices.rank() != 2 || indices.shape[0] > std::ssize(shape)) {
    throw Error(fmt::format("COO indices of shape [{}] do not have one row for each sparse axis",
                            fmt::join(indices.shape, ", ")));
  }
  element_count(shape);
  const std::vector<std::int64_t> flat = read_indices(indices, "COO indices");
  const std::int64_t count = indices.shape[1];
  std::vector<std::int64_t> positions(count);
  for (std::int64_t axis = 0; axis < indices.shape[0]; ++axis) {
    for (std::int64_t i = 0; i < count; ++i) {
      positions[i] = positions[i] * shape[axis] + checked(flat[axis * count + i], shape[axis]);
    }
  }
  return sparse(std::move(positions), values, shape, indices.shape[0]);
}

Tensor Tensor::csr(const View& row_starts, const View& columns, const View& values,
                   const Dims& shape) {
  const std::vector<std::int64_t> starts = read_indices(row_starts, "CSR row starts");
  std::vector<std::int64_t> positions = read_indices(columns, "CSR columns");
  element_count(shape);
  if (shape.size() < 2 || std::ssize(starts) - 1 != shape[0] || starts.front() != 0 ||
      starts.back() != std::ssize(positions) || !std::ranges::is_sorted(starts)) {
    throw Error(
        "CSR row starts must rise from 0 to the number of values, one more than there are rows");
  }
  for (std::int64_t row = 0; row < shape[0]; ++row) {
    for (std::int64_t i = starts[row]; i < starts[row + 1]; ++i) {
      positions[i] = row * shape[1] + checked(positions[i], shape[1]);
    }
  }
  return sparse(std::move(positions), values, shape, 2);
}

/// `positions` number the entries of the sparse axes. Any later axes are dense.
Tensor Tensor::sparse(std::vector<std::int64_t> positions, const View& values, const Dims& shape,
                      std::size_t sparse_rank) {
  Dims expected{std::ssize(positions)};
  std::int64_t block = 1;
  for (std::size_t axis = sparse_rank; axis < shape.size(); ++axis) {
    expected.push_back(shape[axis]);
    block *= shape[axis];
  }
  if (values.shape != expected) {
    throw Error(fmt::format("these indices need values of shape [{}], not [{}]",
                            fmt::join(expected, ", "), fmt::join(values.shape, ", ")));
  }
  std::vector<std::int64_t> order(positions.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::int64_t i) { return positions[i]; });

  const Tensor given = copy_of(values);
  const Tensor result(values.dtype, {values.size()});
  auto* const stored = const_cast<std::byte*>(result.view().bytes());
  const std::int64_t size = itemsize(values.dtype);
  std::vector<std::int64_t> kept;
  for (const std::int64_t i : order) {
    const bool repeats = !kept.empty() && kept.back() == (positions[i] + 1) * block - 1;
    for (std::int64_t k = 0; k < block; ++k) {
      const std::byte* value = given.view().bytes() + (i * block + k) * size;
      if (repeats) {
        add_into(stored + (std::ssize(kept) - block + k) * size, value, values.dtype);
      } else {
        std::memcpy(stored + std::ssize(kept) * size, value, size);
        kept.push_back(positions[i] * block + k);
      }
    }
  }
  result.state_->view.shape = {std::ssize(kept)};
  result.state_->sparse = {shape, std::move(kept)};
  return result;
}

Tensor Tensor::to_dense() const {
  if (!is_sparse()) return *this;
  Tensor dense(dtype(), shape());
  const std::int64_t size = itemsize(dtype());
  const std::byte* value = state_->view.bytes();
  for (const std::int64_t position : state_->sparse->positions) {
    std::memcpy(const_cast<std::byte*>(dense.view().bytes()) + position * size,
                std::exchange(value, value + size), size);
  }
  return dense;
}

Summary Tensor::summary(Threads threads) const {
  Summary summary = summarize(state_->view, threads);
  if (!is_sparse()) return summary;
  if (summary.first_bad >= 0) summary.first_bad = state_->sparse->positions[summary.first_bad];
  Summary zeros = Summary::of(0);
  zeros.count = zeros.zero = size() - summary.count;
  if (zeros.count > 0) summary.append(zeros);
  return summary;
}

}  // namespace tensorblame
