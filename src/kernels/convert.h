// Reads and writes elements as doubles.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/layout.h"

namespace tensorblame {

/// Decodes adjacent elements that are in this machine's byte order.
void decode_run(const std::byte* data, DType dtype, std::int64_t count, double* target);
void decode_run(const std::byte* data, DType dtype, std::int64_t count, float* target);

/// Hands out a view's elements in row-major order, a cacheful at a time.
class DoubleReader {
 public:
  static constexpr std::int64_t batch = 1024;

  explicit DoubleReader(const View& view);

  /// Empty at the end. It is valid until the next call.
  std::span<const double> next();

 private:
  DType dtype_;
  std::int64_t size_;
  std::int64_t done_ = 0;
  Layout layout_;
  alignas(64) std::array<std::byte, batch * itemsize(DType::complex128)> packed_;
  alignas(64) std::array<double, batch> values_;
};

/// Calls `visit(value)` on each element, in row-major order.
template <class Visit>
void for_each_value(const View& view, Visit visit) {
  DoubleReader reader(view);
  for (auto values = reader.next(); !values.empty(); values = reader.next()) {
    for (const double value : values) visit(value);
  }
}

/// Copies a view's elements side by side, in row-major order and native byte order.
void copy_dense(const View& view, std::byte* target);

/// Rounds to nearest even. Throws if an integer dtype cannot hold the value.
void write_element(DType dtype, double value, std::byte* target);

}  // namespace tensorblame
