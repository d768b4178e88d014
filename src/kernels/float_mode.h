#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace tensorblame {

/// Sets plain IEEE arithmetic for a scope. A host that flushes subnormals would get wrong counts,
/// and one that traps on invalid operations would be killed by our reading of its NaN.
class IeeeScope {
 public:
  IeeeScope() : saved_(read()) {
    if (is_unusual()) write(ieee);
  }
  ~IeeeScope() {
    if (is_unusual()) write(saved_);
  }
  IeeeScope(const IeeeScope&) = delete;
  IeeeScope& operator=(const IeeeScope&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr std::uint64_t ieee = 0x1f80;
  static constexpr std::uint64_t status_flags = 0x3f;
  static std::uint64_t read() { return _mm_getcsr(); }
  static void write(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t ieee = 0;
  static constexpr std::uint64_t status_flags = 0;
  static std::uint64_t read() {
    std::uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#error "tensorblame supports x86-64 and AArch64"
#endif

  bool is_unusual() const { return (saved_ & ~status_flags) != ieee; }

  std::uint64_t saved_;
};

}  // namespace tensorblame
