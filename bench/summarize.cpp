// Times `summarize`, `sketch` and `compare` on one thread beside a plain read of the same bytes.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <random>
#include <vector>

#include "kernels/cpu/target.h"
#include "kernels/sketch.h"
#include "tensorblame/compare.h"
#include "tensorblame/summary.h"
#include "timing.h"

namespace tb = tensorblame;

namespace {

using Line = std::uint64_t __attribute__((vector_size(64), aligned(8)));

#if defined(__x86_64__)
[[gnu::target_clones("avx512f", "avx2", "default")]]
#endif
void plain_read(const std::byte* data, std::size_t bytes) {
  const auto* lines = reinterpret_cast<const Line*>(data);
  Line even{};
  Line odd{};
  for (std::size_t i = 0; i + 1 < bytes / sizeof(Line); i += 2) {
    even |= lines[i];
    odd |= lines[i + 1];
  }
  keep(even | odd);
}

/// Fills the memory with normal random numbers of a dtype, or small integers.
void fill(std::vector<std::byte>& memory, tb::DType dtype) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  constexpr std::size_t period = 1 << 20;
  const std::size_t part = tb::itemsize(dtype) / (tb::is_complex(dtype) ? 2 : 1);
  for (std::size_t at = 0; at < period; at += part) {
    const float single = normal(random);
    std::uint64_t bits = random() % 64;
    if (tb::can_be_non_finite(dtype) && part > 1) {
      const bool half = dtype == tb::DType::float16 || dtype == tb::DType::complex32;
      bits = part == 8 ? std::bit_cast<std::uint64_t>(double{single})
             : half    ? random() & 0xbfff
                       : std::bit_cast<std::uint32_t>(single) >> (32 - 8 * part);
    }
    std::memcpy(&memory[at], &bits, part);
  }
  for (std::size_t at = period; at < memory.size(); at += period) {
    std::memcpy(&memory[at], memory.data(), period);
  }
}

void summarize(const tb::View& view) { keep(tb::summarize(view, {.count = 1})); }

void report(std::string_view what, const std::vector<std::byte>& memory, auto make_view,
            void (*job)(const tb::View&) = summarize) {
  fmt::print("{:<28}", what);
  for (const std::size_t bytes : {std::size_t{512} << 10, memory.size()}) {
    const tb::View view = make_view(static_cast<std::int64_t>(bytes));
    const int calls = static_cast<int>(memory.size() / bytes / 4 + 1);
    const double read = best_time([&] { plain_read(memory.data(), bytes); }, calls);
    const double ours = best_time([&] { job(view); }, calls);
    fmt::print("{:>8.1f}{:>8.1f}{:>6.0f}%", static_cast<double>(bytes) / ours / 1e9,
               static_cast<double>(bytes) / read / 1e9, 100 * read / ours);
  }
  fmt::print("\n");
}

}  // namespace

int main() {
  using enum tb::DType;
  std::vector<std::byte> memory(std::size_t{256} << 20);
  const auto dense = [&](tb::DType dtype) {
    return [&memory, dtype](std::int64_t bytes) {
      return tb::View(memory.data(), dtype, {bytes / tb::itemsize(dtype) / 1024, 1024});
    };
  };
  fmt::print("summarize, sketch and compare from C++, one thread, {}, GB/s\n",
             name(tb::cpu::active_target()));
  fmt::print("{:<28}{:>23}{:>23}\n", "", "512 KiB: ours, read", "256 MiB: ours, read");
  for (const tb::DType dtype : {float64, float16, bfloat16, float8_e4m3fn, int8, int32, int64,
                                boolean, complex64, complex128, float32}) {
    fill(memory, dtype);
    report(name(dtype), memory, dense(dtype));
    if (!tb::is_float(dtype) || tb::itemsize(dtype) == 1) continue;
    report("  sketch", memory, dense(dtype),
           [](const tb::View& view) { keep(tb::sketch(view, {.count = 1})); });
    report("  compare, half with half", memory, dense(dtype), [](const tb::View& view) {
      const std::int64_t half = view.shape[0] / 2 - 1;  // Out of step with the period of the data.
      keep(tb::compare(view.narrow(0, 0, half), view.narrow(0, half + 1, half), {}, {.count = 1}));
    });
  }
  report("float32, transposed", memory, [&](std::int64_t bytes) {
    tb::View view = dense(float32)(bytes);
    std::swap(view.shape[0], view.shape[1]);
    std::swap(view.strides[0], view.strides[1]);
    return view;
  });
  report("float32, every second", memory, [&](std::int64_t bytes) {
    tb::View view = dense(float32)(bytes);
    view.shape[1] /= 2;
    view.strides[1] *= 2;
    return view;
  });

  const tb::View small(memory.data(), float32, {64});
  const double call = best_time([&] { keep(tb::summarize(small)); }, 100000);

  auto* values = reinterpret_cast<float*>(memory.data());
  for (std::size_t i = 0; i < memory.size() / sizeof(float); ++i) {
    if (i % 1024 > i / 1024 % 1024) values[i] = -std::numeric_limits<float>::infinity();
  }
  report("float32, causal mask", memory, dense(float32));
  fmt::print("64 elements: {:.0f} ns a call\n", call * 1e9);
}
