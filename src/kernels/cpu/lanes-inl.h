// Loads the four float formats that have vector instructions. Included once per target.
#if defined(TENSORBLAME_LANES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORBLAME_LANES_INL
#undef TENSORBLAME_LANES_INL
#else
#define TENSORBLAME_LANES_INL
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <type_traits>

#include "tensorblame/dtype.h"

HWY_BEFORE_NAMESPACE();
namespace tensorblame::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

/// Vectors of `Stored` (double, float, hwy::float16_t or hwy::bfloat16_t), widened for arithmetic.
template <class Stored>
struct Lanes {
  using Number = std::conditional_t<std::is_same_v<Stored, double>, double, float>;
  using Tag = hn::ScalableTag<Number>;
  using Vector = hn::Vec<Tag>;
  static constexpr std::size_t count = hn::MaxLanes(Tag());
  static constexpr std::size_t bytes = count * sizeof(Stored);

  // Bytes are loaded and then cast, since a tensor need not be aligned to its own dtype.
  using StoredTag = hn::Rebind<Stored, Tag>;
  using ByteTag = hn::Repartition<std::uint8_t, StoredTag>;

  static HWY_INLINE Vector widen(hn::Vec<ByteTag> raw) {
    if constexpr (std::is_same_v<Stored, Number>) {
      return hn::BitCast(Tag(), raw);
    } else if constexpr (std::is_same_v<Stored, hwy::float16_t> && HWY_ARCH_X86 &&
                         HWY_TARGET > HWY_AVX2) {
      // Highway's emulation of F16C turns Inf and NaN into finite numbers.
      const hn::RebindToUnsigned<Tag> words;
      const auto bits = hn::PromoteTo(words, hn::BitCast(hn::RebindToUnsigned<StoredTag>(), raw));
      const auto exponent = hn::Set(words, 0x7c00U);
      const auto special = hn::IfThenElseZero(hn::Eq(hn::And(bits, exponent), exponent),
                                              hn::Set(words, 0x7f800000U));
      return hn::Or(hn::PromoteTo(Tag(), hn::BitCast(StoredTag(), raw)),
                    hn::BitCast(Tag(), special));
    } else {
      return hn::PromoteTo(Tag(), hn::BitCast(StoredTag(), raw));
    }
  }

  static HWY_INLINE Vector load(const std::byte* at) {
    return widen(hn::LoadU(ByteTag(), reinterpret_cast<const std::uint8_t*>(at)));
  }

  /// The first `elements` lanes. The rest are zero, and their memory is not touched.
  static HWY_INLINE Vector load_first(const std::byte* at, std::size_t elements) {
    return widen(
        hn::LoadN(ByteTag(), reinterpret_cast<const std::uint8_t*>(at), elements * sizeof(Stored)));
  }
};

/// Calls `use<Stored>()` for float16, bfloat16, or else float32.
template <class Use>
HWY_INLINE auto with_float_lanes(DType dtype, Use use) {
  if (dtype == DType::float16) return use.template operator()<hwy::float16_t>();
  if (dtype == DType::bfloat16) return use.template operator()<hwy::bfloat16_t>();
  return use.template operator()<float>();
}

}  // namespace tensorblame::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
