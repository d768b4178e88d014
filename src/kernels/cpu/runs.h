#pragma once

#include <array>
#include <memory>
#include <new>

#include "kernels/convert.h"

namespace tensorblame::cpu {

/// Adjacent elements in this machine's byte order, of a float type that has vector instructions.
struct Run {
  const std::byte* data;
  DType dtype;
};

constexpr bool has_float_lanes(DType dtype) {
  return dtype == DType::float32 || dtype == DType::float16 || dtype == DType::bfloat16;
}

/// Hands out any stretch of a non-empty view as a run: in place if it can, and else as a copy.
class RunReader {
 public:
  static constexpr std::int64_t capacity = 2048;

  /// With `wide` the runs are float64, and otherwise they have float lanes.
  RunReader(const View& view, bool wide)
      : layout_(view, Layout::Order::row_major),
        dense_(view.is_dense() && !view.byte_swapped ? view.bytes() : nullptr),
        dtype_(view.dtype),
        wide_(wide) {}

  /// Says that the next reads go in order through these elements, so that it may read ahead.
  void expect(std::int64_t first, std::int64_t count) {
    end_ = first + count;
    if (layout_.is_transposed() && count > capacity && band_ == nullptr)
      band_.reset(new (std::nothrow) Band);  // Without one it is only slower.
  }

  /// It is valid until the next call.
  Run read(std::int64_t first, std::int64_t count) {
    const std::byte* data = packed_.data();
    if (dense_ != nullptr) {
      data = dense_ + first * itemsize(dtype_);
    } else if (band_ != nullptr && first + count <= end_) {
      data = read_band(first, count);
    } else {
      layout_.gather(first, count, packed_.data());
    }
    if (wide_ ? dtype_ == DType::float64 : has_float_lanes(dtype_)) return {data, dtype_};
    const Run decoded{reinterpret_cast<std::byte*>(&decoded_),
                      wide_ ? DType::float64 : DType::float32};
    wide_ ? decode_run(data, dtype_, count, decoded_.doubles.data())
          : decode_run(data, dtype_, count, decoded_.floats.data());
    return decoded;
  }

 private:
  /// Many rows of a transposed view, gathered at once.
  struct Band {
    std::int64_t first = 0;
    std::int64_t end = 0;
    std::array<std::byte, 512 << 10> bytes;
  };

  const std::byte* read_band(std::int64_t first, std::int64_t count) {
    Band& band = *band_;
    if (first < band.first || first + count > band.end) {
      band.first = first;
      band.end = std::min(end_, first + std::ssize(band.bytes) / itemsize(dtype_));
      layout_.gather(first, band.end - first, band.bytes.data());
    }
    return &band.bytes[(first - band.first) * itemsize(dtype_)];
  }

  Layout layout_;
  const std::byte* dense_;
  DType dtype_;
  bool wide_;
  std::int64_t end_ = 0;
  std::unique_ptr<Band> band_;
  alignas(64) std::array<std::byte, capacity * itemsize(DType::complex128)> packed_;
  alignas(64) union {
    std::array<double, capacity> doubles;
    std::array<float, capacity> floats;
  } decoded_;
};

}  // namespace tensorblame::cpu
