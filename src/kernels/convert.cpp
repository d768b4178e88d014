#include "kernels/convert.h"

#include <fmt/format.h>

#include "kernels/cuda/device.h"
#include "kernels/decode.h"
#include "tensorblame/error.h"
#include "tensorblame/summary.h"

namespace tensorblame {
namespace {

template <class T>
void store(T value, std::byte* target) {
  std::memcpy(target, &value, sizeof value);
}

/// Magnitudes rise with their bits in every float format, so the decoder can be searched.
void write_small_float(DType dtype, double value, std::byte* target) {
  const View format(nullptr, dtype, {});
  const auto decode = [&](std::uint16_t bits) {
    return read_element(format, reinterpret_cast<const std::byte*>(&bits));
  };
  const int sign_bit = 1 << (8 * itemsize(dtype) - 1);
  const bool is_signed = decode(sign_bit + 1) < 0;
  const int all_ones = is_signed ? sign_bit - 1 : 2 * sign_bit - 1;
  const int nan = std::isnan(decode(all_ones)) ? all_ones : sign_bit;
  const double magnitude = std::abs(value);
  int low = 0;
  for (int step = sign_bit; step > 0; step /= 2) {
    const double candidate = low + step <= all_ones ? decode(low + step) : Summary::none;
    if (std::isfinite(candidate) && candidate <= magnitude) low += step;
  }
  const double next = low < all_ones ? decode(low + 1) : Summary::none;
  const double gap = std::isfinite(next) ? next - decode(low) : decode(low) - decode(low - 1);
  const double excess = magnitude - decode(low);
  int bits = excess > gap / 2 || (excess == gap / 2 && low % 2 == 1) ? low + 1 : low;
  if (std::isnan(value) || bits > all_ones || (value < 0 && !is_signed)) {
    bits = nan;
  } else if (is_signed && std::signbit(value) && !(bits == 0 && nan == sign_bit)) {
    bits |= sign_bit;
  }
  const auto stored = static_cast<std::uint16_t>(bits);
  std::memcpy(target, &stored, itemsize(dtype));
}

void write_integer(DType dtype, double value, std::byte* target) {
  const bool is_signed = dtype <= DType::int64;
  const int digits = dtype == DType::boolean ? 1 : 8 * itemsize(dtype) - (is_signed ? 1 : 0);
  const double limit = std::ldexp(1.0, digits);
  if (value != std::trunc(value) || value >= limit || value < (is_signed ? -limit : 0)) {
    throw Error(fmt::format("{} cannot hold {}", name(dtype), value));
  }
  const auto bits = is_signed ? static_cast<std::uint64_t>(static_cast<std::int64_t>(value))
                              : static_cast<std::uint64_t>(value);
  std::memcpy(target, &bits, itemsize(dtype));
}

template <class Number>
void decode_as(const std::byte* data, DType dtype, std::int64_t count, Number* __restrict target) {
  with_decoder(dtype, [=](auto decode) {
    for (std::int64_t i = 0; i < count; ++i)
      target[i] = static_cast<Number>(decode(data + i * decode.size));
  });
}

}  // namespace

void decode_run(const std::byte* data, DType dtype, std::int64_t count, double* target) {
  decode_as(data, dtype, count, target);
}

void decode_run(const std::byte* data, DType dtype, std::int64_t count, float* target) {
  decode_as(data, dtype, count, target);
}

DoubleReader::DoubleReader(const View& view)
    : dtype_(view.dtype),
      size_(view.size()),
      layout_(size_ > 0 ? view : View(), Layout::Order::row_major) {}

std::span<const double> DoubleReader::next() {
  const std::int64_t count = std::min(batch, size_ - done_);
  if (count == 0) return {};
  layout_.gather(done_, count, packed_.data());
  decode_run(packed_.data(), dtype_, count, values_.data());
  done_ += count;
  return {values_.data(), static_cast<std::size_t>(count)};
}

void copy_dense(const View& view, std::byte* target) {
  if (!view.device.is_cpu()) return copy_dense(cuda::HostCopy(view).view, target);
  if (view.size() > 0) Layout(view, Layout::Order::row_major).gather(0, view.size(), target);
}

void write_element(DType dtype, double value, std::byte* target) {
  using enum DType;
  if (is_complex(dtype)) {
    const DType part = complex_part(dtype);
    write_element(part, value, target);
    return write_element(part, 0, target + itemsize(part));
  }
  if (dtype == float64) return store(value, target);
  if (dtype == float32) return store(static_cast<float>(value), target);
  return is_float(dtype) ? write_small_float(dtype, value, target)
                         : write_integer(dtype, value, target);
}

}  // namespace tensorblame
