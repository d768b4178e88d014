#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "tensorblame/error.h"
#include "tensorblame/summary.h"

namespace tensorblame {

enum class Comparison : std::uint8_t { less, less_equal, equal, not_equal, greater_equal, greater };

bool holds(double left, Comparison comparison, double right);

/// A tensor that owns its memory. Copies of the handle are the same tensor, and slices share its
/// memory; `clone` makes another.
class Tensor {
 public:
  /// Filled with zeros.
  Tensor(DType dtype, const Dims& shape);

  /// A dense copy.
  static Tensor copy_of(const View& view);

  /// No copy: `owner` keeps the view's memory alive. Such a tensor cannot be written.
  static Tensor borrow(const View& view, std::shared_ptr<const void> owner);

  /// `indices` has a row for each sparse axis and a column for each value. Repeats are summed.
  static Tensor coo(const View& indices, const View& values, const Dims& shape);
  static Tensor csr(const View& row_starts, const View& columns, const View& values,
                    const Dims& shape);

  const Dims& shape() const;
  DType dtype() const;
  std::size_t rank() const { return shape().size(); }
  std::int64_t size() const { return element_count(shape()); }
  std::int64_t nbytes() const;  ///< What is stored, which for a sparse tensor includes its indices.
  bool is_sparse() const;
  bool is_writable() const;

  Device device() const;
  /// A dense copy, unless it is there already. On a GPU it can be sliced, summarised and compared.
  Tensor to(const Device& device) const;
  Tensor to(std::string_view device) const { return to(Device::parse(device)); }

  /// Throws for a sparse tensor, as do the slicing and writing functions.
  const View& view() const;
  Tensor to_dense() const;
  Tensor clone() const;

  /// A sparse tensor's zeros are counted, and never made.
  Summary summary(Threads threads = {}) const;

  /// In row-major order. Complex elements give their modulus, here and in `at`.
  std::vector<float> to_float32() const;

  /// Negative indices count from the end.
  double at(const Dims& index) const;

  /// The only element, or the one at `index`. Throws if `T` cannot hold it.
  template <class T>
  T item(const Dims& index = {}) const;

  /// Floats round to nearest even. A value that an integer dtype cannot hold is refused.
  void set(const Dims& index, double value);
  void fill(double value);
  void copy_from(const View& values);  ///< Of the same dtype and shape.

  /// A bool tensor of the same shape.
  Tensor compare(Comparison comparison, double scalar) const;

  Tensor slice(std::int64_t axis, std::int64_t start, std::int64_t stop,
               std::int64_t step = 1) const;
  Tensor select(std::int64_t axis, std::int64_t index) const;  ///< Drops the axis.
  std::vector<Tensor> split(std::int64_t batch_size, std::int64_t axis = 0) const;
  std::vector<Tensor> unstack(std::int64_t axis = 0) const;
  static Tensor stack(std::span<const Tensor> tensors, std::int64_t axis = 0);

  /// The entries along an axis that hold a NaN or Inf: for axis 0, the samples of a batch.
  std::vector<std::int64_t> bad_samples(std::int64_t axis = 0) const;

  /// The gradient belongs to this tensor, so one made later at the same address has none.
  void set_gradient(const Tensor& gradient);
  std::optional<Tensor> gradient() const;
  void clear_gradient();
  static void clear_all_gradients();

  /// While it is off, `set_gradient` does nothing on this thread. Returns the previous setting.
  static bool enable_gradients(bool enabled);

 private:
  struct State;
  explicit Tensor(std::shared_ptr<State> state) : state_(std::move(state)) {}

  static Tensor sparse(std::vector<std::int64_t> positions, const View& values, const Dims& shape,
                       std::size_t sparse_rank);
  Tensor alias(const View& view) const;
  std::size_t axis_index(std::int64_t axis) const;
  const std::byte* find(const Dims& index) const;  ///< Null for a sparse tensor's zero.
  void require_writable() const;
  std::variant<std::int64_t, std::uint64_t, double> exact_item(const Dims& index) const;
  [[noreturn]] void reject_item(const Dims& index, DType wanted) const;

  std::shared_ptr<State> state_;
};

template <class T>
T Tensor::item(const Dims& index) const {
  const auto convert = [&](auto value) {
    using Limits = std::numeric_limits<T>;
    bool fits = false;
    if constexpr (std::is_floating_point_v<T>) {
      const auto magnitude = std::abs(static_cast<double>(value));
      fits = !std::isfinite(magnitude) || magnitude <= Limits::max();
    } else if constexpr (std::is_integral_v<decltype(value)>) {
      fits = std::cmp_greater_equal(value, +Limits::min()) &&
             std::cmp_less_equal(value, +Limits::max());
    } else {
      fits = value == std::trunc(value) && value >= Limits::min() &&
             value < std::ldexp(1.0, Limits::digits);
    }
    if (!fits) reject_item(index, dtype_of<T>());
    return static_cast<T>(value);
  };
  return std::visit(convert, exact_item(index));
}

}  // namespace tensorblame
