// Looks for NaN and Inf in the bits, which takes a fraction of the work of a summary.
#include "kernels/cpu/kinds.h"

#include <algorithm>
#include <span>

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
constexpr std::size_t prefetch_bytes = 4096;

template <class Tag, class Visit>
HWY_INLINE void for_each_vector(Tag tag, std::span<const std::byte> block, Visit visit) {
  constexpr hn::Repartition<std::uint8_t, Tag> byte_tag;
  constexpr std::size_t width = hn::MaxLanes(byte_tag);
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(block.data());
  std::size_t size = block.size();
#pragma GCC unroll 4
  for (; size >= width; size -= width, bytes += width) {
    __builtin_prefetch(bytes + prefetch_bytes);
    visit(hn::BitCast(tag, hn::LoadU(byte_tag, bytes)));
  }
  if (size > 0) visit(hn::BitCast(tag, hn::LoadN(byte_tag, bytes, size)));
}

/// As signed integers the positive floats are the highest, and as unsigned ones the negative.
/// Either way infinity is above all finite numbers, and NaN above that.
template <class Tag>
HWY_INLINE Kinds kinds_of_one_sign(Tag tag, hn::Vec<Tag> highest, hn::Vec<Tag> infinity, Kind kind,
                                   std::span<const std::byte> block) {
  const Kinds seen = hn::AllFalse(tag, hn::Eq(highest, infinity)) ? 0 : Kinds{kind};
  if (hn::AllFalse(tag, hn::Gt(highest, infinity))) return seen;
  // The NaN may hide an infinity.
  auto found = hn::MaskFalse(tag);
  for_each_vector(tag, block,
                  [&](auto bits) HWY_ATTR { found = hn::Or(found, hn::Eq(bits, infinity)); });
  return kind_nan | (hn::AllFalse(tag, found) ? 0 : Kinds{kind});
}

template <class Bits>
HWY_NOINLINE Kinds kinds_of_bits(const std::byte* data, std::int64_t count, Bits infinity) {
  constexpr hn::ScalableTag<Bits> tag;
  constexpr hn::RebindToUnsigned<decltype(tag)> unsigned_tag;
  const auto pos_inf = hn::Set(tag, infinity);
  const auto neg_inf =
      hn::BitCast(unsigned_tag, hn::Or(pos_inf, hn::Set(tag, hwy::LimitsMin<Bits>())));
  Kinds kinds = 0;
  for (std::span rest(data, count * sizeof(Bits)); !rest.empty();) {
    const auto block = rest.first(std::min(rest.size(), block_bytes));
    rest = rest.subspan(block.size());
    auto positive = hn::Zero(tag);
    auto negative = hn::Zero(unsigned_tag);
    for_each_vector(tag, block, [&](auto bits) HWY_ATTR {
      positive = hn::Max(positive, bits);
      negative = hn::Max(negative, hn::BitCast(unsigned_tag, bits));
    });
    kinds |= kinds_of_one_sign(tag, positive, pos_inf, kind_pos_inf, block) |
             kinds_of_one_sign(unsigned_tag, negative, neg_inf, kind_neg_inf, block);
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
