// Each decoder's comment gives its block's fields in order, with their sizes in bytes.
#include "kernels/quantised.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/code_books.h"
#include "kernels/decode.h"
#include "tensor/words.h"

namespace tensorblame {
namespace {

using Block = const std::uint8_t* __restrict;
using Weights = float* __restrict;

template <class T>
T field(Block at) {
  return load_unaligned<T>(reinterpret_cast<const std::byte*>(at));
}

float half(Block at) { return float16_decoder()(reinterpret_cast<const std::byte*>(at)); }

/// Field `index` of an array of `Bits`-bit fields, lowest bits first.
template <int Bits>
int packed(Block bytes, int index) {
  return bytes[index * Bits / 8] >> (index * Bits % 8) & ((1 << Bits) - 1);
}

/// Most formats pack by planes: `Width` bytes give their lowest bits to `Width` weights, their next
/// bits to the next `Width`, and so on.
template <int Bits, int Width, int Count>
std::array<std::uint8_t, Count> planes(Block bytes) {
  std::array<std::uint8_t, Count> values;
  for (int plane = 0; plane < Count / Width; ++plane) {
    const Block from = bytes + plane / (8 / Bits) * Width;
    const int shift = plane % (8 / Bits) * Bits;
    for (int i = 0; i < Width; ++i)
      values[plane * Width + i] = from[i] >> shift & ((1 << Bits) - 1);
  }
  return values;
}

/// Weight i is `scale(g) * level(i) + offset(g)`, where g is its group.
template <int Count, int Group>
void affine(Weights out, auto level, auto scale, auto offset) {
  for (int group = 0; group < Count / Group; ++group) {
    const float factor = scale(group);
    const float shift = offset(group);
    for (int i = group * Group; i < (group + 1) * Group; ++i)
      out[i] = factor * static_cast<float>(level(i)) + shift;
  }
}

template <int Count, int Group>
void scaled(Weights out, auto level, auto scale) {
  affine<Count, Group>(out, level, scale, [](int) { return -0.0F; });
}

// scale 2, [offset 2], [fifth bits 4], nibbles 16
template <bool HasOffset, bool HasFifthBit>
void decode_legacy(Block block, Weights out) {
  const Block high = block + (HasOffset ? 4 : 2);
  auto levels = planes<4, 16, 32>(high + (HasFifthBit ? 4 : 0));
  for (int i = 0; HasFifthBit && i < 32; ++i) levels[i] |= packed<1>(high, i) << 4;
  constexpr int centre = HasOffset ? 0 : HasFifthBit ? 16 : 8;
  affine<32, 32>(
      out, [&](int i) { return levels[i] - centre; }, [&](int) { return half(block); },
      [&](int) { return HasOffset ? half(block + 2) : -0.0F; });
}

// scale 2, signs 16
void decode_q1_0(Block block, Weights out) {
  scaled<128, 128>(
      out, [&](int i) { return 2 * packed<1>(block + 2, i) - 1; },
      [&](int) { return half(block); });
}

// scale 2, weights 16
void decode_q2_0(Block block, Weights out) {
  scaled<64, 64>(
      out, [&](int i) { return packed<2>(block + 2, i) - 1; }, [&](int) { return half(block); });
}

// scale 2, weights 32
void decode_q8_0(Block block, Weights out) {
  scaled<32, 32>(
      out, [&](int i) { return static_cast<std::int8_t>(block[2 + i]); },
      [&](int) { return half(block); });
}

// group scales and minima 16, weights 64, scale 2, minimum 2
void decode_q2_k(Block block, Weights out) {
  const auto levels = planes<2, 32, 256>(block + 16);
  const float scale = half(block + 80);
  const float minimum = half(block + 82);
  affine<256, 16>(
      out, [&](int i) { return levels[i]; }, [&](int g) { return scale * (block[g] & 15); },
      [&](int g) { return -minimum * (block[g] >> 4); });
}

// third bits 32, low bits 64, group scales 8 + 4, scale 2
void decode_q3_k(Block block, Weights out) {
  const auto high = planes<1, 32, 256>(block);
  const auto low = planes<2, 32, 256>(block + 32);
  const auto scales_low = planes<4, 8, 16>(block + 96);
  const auto scales_high = planes<2, 4, 16>(block + 104);
  const float scale = half(block + 108);
  scaled<256, 16>(
      out, [&](int i) { return (low[i] | high[i] << 2) - 4; },
      [&](int g) { return scale * ((scales_low[g] | scales_high[g] << 4) - 32); });
}

// scale 2, minimum 2, six-bit group scales and minima 12, [fifth bits 32], nibbles 128
template <bool HasFifthBit>
void decode_q45_k(Block block, Weights out) {
  auto levels = planes<4, 32, 256>(block + (HasFifthBit ? 48 : 16));
  if constexpr (HasFifthBit) {
    const auto high = planes<1, 32, 256>(block + 16);
    for (int i = 0; i < 256; ++i) levels[i] |= high[i] << 4;
  }
  const auto six_bits = [&](int which, int g) {
    const int first = block[4 + 4 * which + g % 4];
    return g < 4 ? first & 63 : (block[8 + g] >> 4 * which & 15) | first >> 6 << 4;
  };
  const float scale = half(block);
  const float minimum = half(block + 2);
  affine<256, 32>(
      out, [&](int i) { return levels[i]; }, [&](int g) { return scale * six_bits(0, g); },
      [&](int g) { return -minimum * six_bits(1, g); });
}

// nibbles 128, high bits 64, group scales 16, scale 2
void decode_q6_k(Block block, Weights out) {
  const auto low = planes<4, 64, 256>(block);
  const auto high = planes<2, 32, 256>(block + 128);
  const float scale = half(block + 208);
  scaled<256, 16>(
      out, [&](int i) { return (low[i] | high[i] << 4) - 32; },
      [&](int g) { return scale * static_cast<std::int8_t>(block[192 + g]); });
}

// five base-3 digits to a byte 32 + 16, four to a byte 4, scale 2
void decode_tq1_0(Block block, Weights out) {
  const float scale = half(block + 52);
  for (const auto [start, width, digits] :
       {std::array{0, 32, 5}, std::array{32, 16, 5}, std::array{48, 4, 4}}) {
    for (int digit = 0, power = 1; digit < digits; ++digit, power *= 3) {
      for (int i = 0; i < width; ++i)
        *out++ = scale * ((static_cast<std::uint8_t>(block[start + i] * power) * 3 >> 8) - 1);
    }
  }
}

// weights 64, scale 2
void decode_tq2_0(Block block, Weights out) {
  const auto levels = planes<2, 32, 256>(block);
  scaled<256, 256>(
      out, [&](int i) { return levels[i] - 1; }, [&](int) { return half(block + 64); });
}

constexpr std::array<float, 16> doubled_fp4{0, 1,  2,  3,  4,  6,  8,  12,
                                            0, -1, -2, -3, -4, -6, -8, -12};
constexpr std::array<float, 16> iq4_levels{-127, -104, -83, -65, -49, -35, -22, -10,
                                           1,    13,   25,  38,  53,  69,  89,  113};

// exponent 1, nibbles 16
void decode_mxfp4(Block block, Weights out) {
  const auto codes = planes<4, 16, 32>(block + 1);
  const auto scale =
      std::bit_cast<float>(block[0] < 2 ? 0x200000 << block[0] : (block[0] - 1) << 23);
  scaled<32, 32>(out, [&](int i) { return doubled_fp4[codes[i]]; }, [&](int) { return scale; });
}

// e4m3 group scales 4, nibbles 32. As in ggml, the scale 0x7f is 0 and the sign bit is ignored.
void decode_nvfp4(Block block, Weights out) {
  constexpr MinifloatDecoder<std::uint8_t> e4m3{.mantissa_bits = 3, .bias = 7};
  const auto codes = planes<4, 8, 64>(block + 4);
  scaled<64, 16>(
      out, [&](int i) { return doubled_fp4[codes[i]]; },
      [&](int g) {
        return block[g] == 0x7f ? 0
                                : std::abs(e4m3(reinterpret_cast<const std::byte*>(block + g))) / 2;
      });
}

// scale 2, nibbles 16
void decode_iq4_nl(Block block, Weights out) {
  const auto codes = planes<4, 16, 32>(block + 2);
  scaled<32, 32>(
      out, [&](int i) { return iq4_levels[codes[i]]; }, [&](int) { return half(block); });
}

// scale 2, group scales 2 + 4, nibbles 128
void decode_iq4_xs(Block block, Weights out) {
  const auto codes = planes<4, 16, 256>(block + 8);
  const float scale = half(block);
  scaled<256, 32>(
      out, [&](int i) { return iq4_levels[codes[i]]; },
      [&](int g) {
        return scale * ((packed<4>(block + 4, g) | packed<2>(block + 2, g) << 4) - 32);
      });
}

/// The other IQ formats store runs of weights as codes in a book, with a bit for each sign.
template <std::size_t Length>
void put_run(Weights out, const std::array<std::int8_t, Length>& levels, float scale, int signs,
             float delta = 0) {
  static constexpr auto factors = [] {
    std::array<std::array<float, 8>, 256> table{};
    for (int i = 0; i < 256 * 8; ++i) table[i / 8][i % 8] = (i / 8 >> i % 8 & 1) != 0 ? -1 : 1;
    return table;
  }();
  for (std::size_t i = 0; i < Length; ++i) out[i] = scale * (levels[i] + delta) * factors[signs][i];
}

/// Seven signs are stored, and the eighth makes the number of minuses even.
int with_parity(std::uint32_t bits) {
  return static_cast<int>((bits & 127) | (std::popcount(bits & 127) & 1) << 7);
}

// scale 2, and for each 32 weights: codes 4, signs and a group scale 4
void decode_iq2_xxs(Block block, Weights out) {
  for (int run = 0; run < 32; ++run) {
    const Block group = block + 2 + run / 4 * 8;
    const auto extra = field<std::uint32_t>(group + 4);
    put_run(out + 8 * run, iq2_xxs_book[group[run % 4]],
            half(block) * (0.5F + (extra >> 28)) * 0.25F, with_parity(extra >> 7 * (run % 4)));
  }
}

// scale 2, codes with signs 64, group scales 8
void decode_iq2_xs(Block block, Weights out) {
  for (int run = 0; run < 32; ++run) {
    const auto code = field<std::uint16_t>(block + 2 + 2 * run);
    put_run(out + 8 * run, iq2_xs_book[code & 511],
            half(block) * (0.5F + packed<4>(block + 66, run / 2)) * 0.25F, with_parity(code >> 9));
  }
}

// scale 2, codes 32, signs 32, high bits of codes 8, group scales 8
void decode_iq2_s(Block block, Weights out) {
  for (int run = 0; run < 32; ++run) {
    put_run(out + 8 * run, iq2_s_book[block[2 + run] | packed<2>(block + 66, run) << 8],
            half(block) * (0.5F + packed<4>(block + 74, run / 2)) * 0.25F, block[34 + run]);
  }
}

// scale 2, codes 64, signs and group scales 32
void decode_iq3_xxs(Block block, Weights out) {
  for (int run = 0; run < 64; ++run) {
    const auto extra = field<std::uint32_t>(block + 66 + run / 8 * 4);
    put_run(out + 4 * run, iq3_xxs_book[block[2 + run]],
            half(block) * (0.5F + (extra >> 28)) * 0.5F,
            with_parity(extra >> 7 * (run / 2 % 4)) >> 4 * (run % 2));
  }
}

// scale 2, codes 64, ninth bits of codes 8, signs 32, group scales 4
void decode_iq3_s(Block block, Weights out) {
  for (int run = 0; run < 64; ++run) {
    put_run(out + 4 * run, iq3_s_book[block[2 + run] | packed<1>(block + 66, run) << 8],
            half(block) * (1 + 2 * packed<4>(block + 106, run / 8)), packed<4>(block + 74, run));
  }
}

constexpr float iq1_delta = 0.125F;

// scale 2, codes 32, and for each 32 weights: high bits of codes, a group scale and the delta's
// sign 2
void decode_iq1_s(Block block, Weights out) {
  for (int run = 0; run < 32; ++run) {
    const auto extra = field<std::uint16_t>(block + 34 + run / 4 * 2);
    put_run(out + 8 * run, iq1_s_book[block[2 + run] | (extra >> 3 * (run % 4) & 7) << 8],
            half(block) * (2 * (extra >> 12 & 7) + 1), 0,
            extra >> 15 != 0 ? -iq1_delta : iq1_delta);
  }
}

// codes 32, high bits of codes and the deltas' signs 16, group scales 8 with the scale in their top
// nibbles
void decode_iq1_m(Block block, Weights out) {
  const auto scales = field<std::array<std::uint16_t, 4>>(block + 48);
  std::uint16_t bits = 0;
  for (int i = 0; i < 4; ++i) bits |= scales[i] >> 12 << 4 * i;
  const float scale = float16_decoder()(reinterpret_cast<const std::byte*>(&bits));
  for (int run = 0; run < 32; ++run) {
    const int extra = packed<4>(block + 32, run);
    put_run(out + 8 * run, iq1_s_book[block[run] | (extra & 7) << 8],
            scale * (2 * (scales[run / 8] >> 3 * (run / 2 % 4) & 7) + 1), 0,
            extra >= 8 ? -iq1_delta : iq1_delta);
  }
}

constexpr auto types = std::to_array<QuantisedType>({
    {2, "Q4_0", 32, 18, decode_legacy<false, false>},
    {3, "Q4_1", 32, 20, decode_legacy<true, false>},
    {6, "Q5_0", 32, 22, decode_legacy<false, true>},
    {7, "Q5_1", 32, 24, decode_legacy<true, true>},
    {8, "Q8_0", 32, 34, decode_q8_0},
    {10, "Q2_K", 256, 84, decode_q2_k},
    {11, "Q3_K", 256, 110, decode_q3_k},
    {12, "Q4_K", 256, 144, decode_q45_k<false>},
    {13, "Q5_K", 256, 176, decode_q45_k<true>},
    {14, "Q6_K", 256, 210, decode_q6_k},
    {16, "IQ2_XXS", 256, 66, decode_iq2_xxs},
    {17, "IQ2_XS", 256, 74, decode_iq2_xs},
    {18, "IQ3_XXS", 256, 98, decode_iq3_xxs},
    {19, "IQ1_S", 256, 50, decode_iq1_s},
    {20, "IQ4_NL", 32, 18, decode_iq4_nl},
    {21, "IQ3_S", 256, 110, decode_iq3_s},
    {22, "IQ2_S", 256, 82, decode_iq2_s},
    {23, "IQ4_XS", 256, 136, decode_iq4_xs},
    {29, "IQ1_M", 256, 56, decode_iq1_m},
    {34, "TQ1_0", 256, 54, decode_tq1_0},
    {35, "TQ2_0", 256, 66, decode_tq2_0},
    {39, "MXFP4", 32, 17, decode_mxfp4},
    {40, "NVFP4", 64, 36, decode_nvfp4},
    {41, "Q1_0", 128, 18, decode_q1_0},
    {42, "Q2_0", 64, 18, decode_q2_0},
});

}  // namespace

const QuantisedType* quantised_type(std::string_view name) {
  const auto* found = std::ranges::find_if(
      types, [&](const QuantisedType& type) { return to_lower(type.name) == to_lower(name); });
  return found != types.end() ? found : nullptr;
}

const QuantisedType* quantised_type(std::uint32_t id) {
  const auto* found = std::ranges::find(types, static_cast<int>(id), &QuantisedType::id);
  return found != types.end() ? found : nullptr;
}

}  // namespace tensorblame
