// Each case runs on every back end, against a plain two-pass reference.
#include <doctest/doctest.h>

#include <cfenv>
#include <functional>
#include <random>
#include <vector>

#include "backends.h"
#include "kernels/decode.h"
#include "kernels/search.h"
#include "tensorblame/error.h"

using namespace tensorblame;

namespace {

std::vector<double> elements_of(const View& view) {
  std::vector<double> values(view.size());
  for (std::int64_t i = 0; i < view.size(); ++i) {
    values[i] = read_element(view, view.address(unravel(i, view.shape)));
  }
  return values;
}

Summary reference(const std::vector<double>& values) {
  Summary s{.count = std::ssize(values), .min = inf, .max = -inf, .abs_min = inf};
  long double sum = 0;
  long double abs_sum = 0;
  for (std::int64_t i = 0; i < s.count; ++i) {
    const double x = values[i];
    if (!std::isfinite(x)) {
      ++(std::isnan(x) ? s.nan : x > 0 ? s.pos_inf : s.neg_inf);
      if (s.first_bad < 0) s.first_bad = i;
      continue;
    }
    s.zero += x == 0 ? 1 : 0;
    s.negative += x < 0 ? 1 : 0;
    s.min = std::min(s.min, x);
    s.max = std::max(s.max, x);
    s.abs_min = std::min(s.abs_min, std::abs(x));
    sum += x;
    abs_sum += std::abs(x);
  }
  const long double mean = sum / s.finite();
  long double squares = 0;
  for (const double x : values) squares += std::isfinite(x) ? (x - mean) * (x - mean) : 0;
  s.mean = static_cast<double>(mean);
  s.abs_mean = static_cast<double>(abs_sum / s.finite());
  s.std = s.min == s.max ? 0 : static_cast<double>(std::sqrt(squares / s.finite()));
  return s;
}

auto counts(const Summary& s) {
  return std::array{s.count, s.nan, s.pos_inf, s.neg_inf, s.zero, s.negative, s.first_bad};
}

void check_on_every_backend(const View& view) {
  const Summary want = reference(elements_of(view));
  on_each_backend([&](Placer& place) {
    INFO(name(view.dtype), " x ", view.size());
    const Summary got = summarize(place(view));
    REQUIRE(counts(got) == counts(want));
    REQUIRE(kinds_in(place(view)) == kinds_in(want));
    if (want.finite() == 0) {
      REQUIRE((std::isnan(got.min) && std::isnan(got.mean) && std::isnan(got.std)));
      return;
    }
    // A fused multiply-add may move a complex modulus by one rounding.
    const double slack = is_complex(view.dtype) ? 4e-16 : 0;
    REQUIRE(std::abs(got.min - want.min) <= slack * std::abs(want.min));
    REQUIRE(std::abs(got.max - want.max) <= slack * std::abs(want.max));
    REQUIRE(std::abs(got.abs_min - want.abs_min) <= slack * want.abs_min);
    constexpr double floor = 1e-322;
    REQUIRE(std::abs(got.abs_mean - want.abs_mean) <= 1e-6 * want.abs_mean + floor);
    REQUIRE(std::abs(got.mean - want.mean) <= 1e-6 * want.std + 1e-14 * want.abs_mean + floor);
    REQUIRE(std::abs(got.std - want.std) <= 1e-6 * want.std + 1e-15 * want.abs_mean + floor);
  });
}

std::vector<std::byte> random_bytes(std::int64_t size, std::mt19937_64& random) {
  std::vector<std::byte> bytes(size);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  return bytes;
}

template <class T>
void check_hard_distributions() {
  using Limits = std::numeric_limits<T>;
  std::mt19937_64 random(2);
  std::normal_distribution<double> normal;
  const auto sign = [&] { return random() % 2 == 0 ? 1.0 : -1.0; };
  const auto unit = [&] { return std::generate_canonical<double, 53>(random); };
  const std::vector<std::function<double(int)>> distributions{
      [&](int) { return normal(random); },
      [&](int) { return 1e6 + normal(random); },
      [&](int) { return 1 + Limits::epsilon() * static_cast<double>(random() % 2); },
      [&](int) { return sign() * unit() * Limits::max(); },
      [&](int) { return Limits::max() * (1 - 1e-4 * unit()); },
      [&](int) { return Limits::denorm_min() * static_cast<double>(random() % 1000); },
      [&](int) { return 1e-25 * normal(random); },
      [&](int) { return std::max(0.0, normal(random)) * sign(); },
      [&](int i) { return i == 0 ? 1e4 : normal(random); },
      [&](int i) { return i; },
      [&](int i) { return i % 7 == 0 ? 0.3 : 0.1; },
      [&](int i) { return i % 300 > i / 300 ? -inf : normal(random); },
      [&](int i) { return i % 9000 < 5000 ? Limits::lowest() : 5 + 1e-3 * normal(random); },
      [&](int i) { return i == 69999 ? std::nan("") : 0.1; },
      [&](int) { return -inf; },
  };
  for (std::size_t which = 0; which < distributions.size(); ++which) {
    CAPTURE(which);
    for (const int size : {37, 70001}) {
      std::vector<T> values(size);
      for (int i = 0; i < size; ++i) values[i] = static_cast<T>(distributions[which](i));
      check_on_every_backend(values);
    }
  }
}

}  // namespace

TEST_CASE("random bits of every dtype, at every short length and any alignment") {
  std::mt19937_64 random(1);
  for (int code = 0; code < dtype_count; ++code) {
    const auto dtype = static_cast<DType>(code);
    for (std::int64_t size = 0; size < 9000; size += size < 70 ? 1 : 2017) {
      const auto bytes = random_bytes(size * itemsize(dtype) + 1, random);
      check_on_every_backend(View(bytes.data() + 1, dtype, {size}));
    }
  }
}

TEST_CASE("every 16-bit pattern") {
  std::vector<std::uint16_t> bits(1 << 16);
  std::iota(bits.begin(), bits.end(), 0);
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    for (std::size_t at = 0; at < bits.size(); at += 64) {
      check_on_every_backend(View(&bits[at], dtype, {64}));
    }
  }
  const View half(bits.data(), DType::float16, {std::ssize(bits)});
  CHECK(summarize(half).max == 65504);
  CHECK(summarize(half.narrow(0, 1, 2)).min == 0x1p-24);
  CHECK(summarize(half).nan == 2046);
}

TEST_CASE("hard distributions") {
  check_hard_distributions<float>();
  check_hard_distributions<double>();
}

TEST_CASE("random slices, flips, transposes and broadcasts") {
  std::mt19937_64 random(3);
  const auto below = [&](std::int64_t limit) {
    return static_cast<std::int64_t>(random() % limit);
  };
  for (int round = 0; round < 400; ++round) {
    const auto dtype = static_cast<DType>(below(dtype_count));
    Dims shape;
    for (std::int64_t rank = below(5); rank > 0; --rank) shape.push_back(1 + below(8));
    if (round % 8 == 0) shape = {1 + below(5), 1 + below(3000)};
    const auto bytes = random_bytes(element_count(shape) * itemsize(dtype), random);
    View view(bytes.data(), dtype, shape);
    view.byte_swapped = below(8) == 0;
    for (std::size_t axis = 0; axis < view.rank(); ++axis) {
      const std::int64_t start = below(view.shape[axis]);
      const std::size_t other = below(static_cast<std::int64_t>(axis) + 1);
      switch (below(5)) {
        case 0: view = view.narrow(axis, start, view.shape[axis] - start); break;
        case 1:
          view.data = view.narrow(axis, view.shape[axis] - 1, 1).data;
          view.strides[axis] *= -1;
          break;
        case 2: view.strides[axis] = 0; break;
        default:
          std::swap(view.shape[axis], view.shape[other]);
          std::swap(view.strides[axis], view.strides[other]);
      }
    }
    check_on_every_backend(view);

    std::vector<std::int64_t> want;
    std::vector<std::int64_t> got;
    const std::vector<double> values = elements_of(view);
    for (std::int64_t i = 0; i < view.size(); ++i) {
      if (std::isnan(values[i])) want.push_back(i);
    }
    for_each_bad(view, kind_nan, [&](const BadElement& element) {
      got.push_back(element.position);
      return true;
    });
    REQUIRE(got == want);
  }
}

TEST_CASE("the number of threads changes no bit") {
  std::mt19937_64 random(4);
  std::normal_distribution<float> normal(3, 2);
  std::vector<float> values(9'000'001);
  for (float& value : values) value = normal(random);
  values[8'000'000] = std::nanf("");
  const Summary one = summarize(values, {.count = 1});
  CHECK(one.first_bad == 8'000'000);
  for (const unsigned count : {2, 3, 7}) {
    const Summary many = summarize(values, {.count = count});
    CHECK(counts(many) == counts(one));
    CHECK(std::tie(many.mean, many.abs_mean, many.std) ==
          std::tie(one.mean, one.abs_mean, one.std));
  }
}

TEST_CASE("a tensor that takes many blocks gives the same bits each time") {
  std::mt19937_64 random(7);
  std::vector<float> values(9'000'001);
  for (float& value : values) value = static_cast<float>(random() % 4001) / 7 - 100;
  values[8'765'432] = NAN;
  const Summary want = summarize(values);
  on_each_backend([&](Placer& place) {
    const View view = place(values);
    const Summary got = summarize(view);
    CHECK(counts(got) == counts(want));
    CHECK(got.std == doctest::Approx(want.std).epsilon(1e-6));
    CHECK(got.std == summarize(view).std);
  });
}

TEST_CASE("counts pass 2^32") {
  const std::array values{1.0F, std::nanf("")};
  View view(values.data(), {2, std::int64_t{1} << 33});
  view.strides = {4, 0};
  const Summary summary = summarize(view);
  CHECK(summary.nan == std::int64_t{1} << 33);
  CHECK(summary.first_bad == std::int64_t{1} << 33);
}

TEST_CASE("a host that traps on invalid operations survives") {
  const std::vector<float> values(100, std::numeric_limits<float>::signaling_NaN());
  std::feclearexcept(FE_ALL_EXCEPT);
  feenableexcept(FE_INVALID);
  const Summary summary = summarize(values);
  fedisableexcept(FE_INVALID);
  CHECK(summary.nan == 100);
}

TEST_CASE("impossible shapes are refused") {
  CHECK_THROWS_WITH_AS(element_count({2, -1}), "shape [2, -1] has a negative extent", Error);
  CHECK_THROWS_AS(element_count({1LL << 40, 1LL << 40}), Error);
  CHECK(element_count({1LL << 40, 1LL << 40, 0}) == 0);
}
