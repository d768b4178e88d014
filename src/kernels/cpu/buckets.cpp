// Adds adjacent elements to a sketch's buckets.
#include "kernels/cpu/buckets.h"

#include <algorithm>

#include "kernels/cpu/target.h"

// Highway includes this file again for each target, so the order of these includes matters.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/buckets.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorblame::cpu::HWY_NAMESPACE {
namespace {

constexpr std::int64_t width = std::tuple_size_v<Sketch>;

template <class Stored>
HWY_NOINLINE void add_runs(const std::byte* data, std::int64_t position, std::int64_t count,
                           Buckets& buckets) {
  using L = Lanes<Stored>;
  constexpr typename L::Tag tag;
  constexpr hn::RebindToUnsigned<typename L::Tag> bits_tag;
  constexpr auto lanes = static_cast<std::int64_t>(L::count);
  const std::int64_t runs = (count + width - 1) / width;

  // With each run written twice, any rotation of it is a plain load. All are written before any is
  // read, since a load that straddles two recent stores has to wait for them.
  HWY_ALIGN std::array<float, 2 * RunReader::capacity> twice;
  for (std::int64_t at = 0; at < runs * width; at += lanes) {
    const std::byte* source = data + at * sizeof(Stored);
    __builtin_prefetch(source + 2048);
    auto x = at + lanes <= count ? L::load(source)
             : at < count        ? L::load_first(source, count - at)
                                 : hn::Zero(tag);
    x = hn::IfThenElseZero(hn::Lt(hn::Abs(x), hn::Set(tag, largest_sketched)), x);
    float* target = &twice[at + (at & -width)];
    hn::Store(x, tag, target);
    hn::Store(x, tag, target + width);
  }

  HWY_ALIGN Sketch sums{};
  const auto lane_bits = hn::Shl(hn::Set(bits_tag, 1), hn::Iota(bits_tag, 0));
  for (std::int64_t run = 0; run < runs; ++run) {
    const std::uint64_t signs = signs_of_run(position / width + run);
    const float* rotated = &twice[2 * width * run + rotation_of_run(signs)];
#pragma GCC unroll 16
    for (std::int64_t at = 0; at < width; at += lanes) {
      const auto negates =
          hn::TestBit(hn::Set(bits_tag, static_cast<std::uint32_t>(signs >> at)), lane_bits);
      const auto x = hn::LoadU(tag, rotated + at);
      const auto sum = hn::Load(tag, &sums[at]);
      hn::Store(hn::MaskedSubOr(hn::Add(sum, x), hn::RebindMask(tag, negates), sum, x), tag,
                &sums[at]);
    }
  }
  for (std::size_t i = 0; i < sums.size(); ++i) buckets[i] += sums[i];
}

}  // namespace

void add_to_buckets(Run run, std::int64_t position, std::int64_t count, Buckets& buckets) {
  with_float_lanes(run.dtype,
                   [&]<class Stored>() { add_runs<Stored>(run.data, position, count, buckets); });
}

}  // namespace tensorblame::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorblame::cpu {

void add_to_buckets(Run run, std::int64_t position, std::int64_t count, Buckets& buckets) {
  TENSORBLAME_DISPATCH(add_to_buckets)(run, position, count, buckets);
}

}  // namespace tensorblame::cpu
#endif
