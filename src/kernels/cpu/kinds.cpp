// Looks for NaN and Inf in the bits, which takes a fraction of the work of a summary.
#include "kernels/cpu/kinds.h"

#include <algorithm>

#include "kernels/cpu/scan.h"
#include "kernels/cpu/target.h"

// Highway includes this file again for each target, so the order of these includes matters.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/kinds.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorblame::cpu::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

constexpr std::size_t block_bytes = 8192;

template <class Tag, class Visit>
HWY_INLINE void for_each_vector(Tag tag, const std::byte* data, std::size_t size, Visit visit) {
  constexpr hn::Repartition<std::uint8_t, Tag> byte_tag;
  constexpr std::size_t width = hn::MaxLanes(byte_tag);
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(data);
#pragma GCC unroll 4
  for (; size >= width; size -= width, bytes += width) {
    __builtin_prefetch(bytes + 2048);
    visit(hn::BitCast(tag, hn::LoadU(byte_tag, bytes)));
  }
  if (size > 0) visit(hn::BitCast(tag, hn::LoadN(byte_tag, bytes, size)));
}

template <class Bits>
HWY_NOINLINE Kinds kinds_of_bits(const std::byte* data, std::int64_t count, Bits infinity) {
  constexpr hn::ScalableTag<Bits> tag;
  const auto sign = hn::Set(tag, hwy::LimitsMin<Bits>());
  const auto limit = hn::Set(tag, infinity);
  Kinds kinds = 0;
  for (std::size_t left = count * sizeof(Bits); left > 0;) {
    const std::size_t size = std::min(left, block_bytes);
    auto largest = hn::Zero(tag);
    for_each_vector(tag, data, size, [&](auto bits) HWY_ATTR {
      largest = hn::Max(largest, hn::AndNot(sign, bits));
    });
    if (!hn::AllFalse(tag, hn::Gt(largest, limit))) kinds |= kind_nan;
    // A bad block is still in the cache, to be searched for each infinity not yet seen.
    for (const Kind kind : {kind_pos_inf, kind_neg_inf}) {
      if ((kinds & kind) != 0 || hn::AllTrue(tag, hn::Lt(largest, limit))) continue;
      const auto wanted = kind == kind_pos_inf ? limit : hn::Or(limit, sign);
      auto found = hn::MaskFalse(tag);
      for_each_vector(tag, data, size,
                      [&](auto bits) HWY_ATTR { found = hn::Or(found, hn::Eq(bits, wanted)); });
      if (!hn::AllFalse(tag, found)) kinds |= kind;
    }
    data += size;
    left -= size;
  }
  return kinds;
}

}  // namespace

Kinds kinds_in_run(const std::byte* data, std::int64_t count, DType dtype) {
  switch (dtype) {
    case DType::float64: return kinds_of_bits<std::int64_t>(data, count, std::int64_t{0x7ff} << 52);
    case DType::float32: return kinds_of_bits<std::int32_t>(data, count, 0x7f800000);
    case DType::float16: return kinds_of_bits<std::int16_t>(data, count, 0x7c00);
    case DType::bfloat16: return kinds_of_bits<std::int16_t>(data, count, 0x7f80);
    default: {
      Scan scan;
      cpu::scan_run(data, count, dtype, scan);
      return kinds_in(scan.summary);
    }
  }
}

}  // namespace tensorblame::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorblame::cpu {

Kinds kinds_in_run(const std::byte* data, std::int64_t count, DType dtype) {
  return TENSORBLAME_DISPATCH(kinds_in_run)(data, count, dtype);
}

}  // namespace tensorblame::cpu
#endif
