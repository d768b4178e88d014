// `compare` and `sketch` on every back end, against their plain definitions.
#include "tensorblame/compare.h"

#include <doctest/doctest.h>

#include <cstring>
#include <random>

#include "backends.h"
#include "kernels/convert.h"
#include "kernels/sketch.h"
#include "tensorblame/tensor.h"

using namespace tensorblame;

namespace {

Tensor tensor_of(const std::vector<double>& values, DType dtype) {
  Tensor tensor(dtype, {std::ssize(values)});
  for (std::int64_t i = 0; i < tensor.size(); ++i) tensor.set({i}, values[i]);
  return tensor;
}

std::vector<double> normal_values(std::size_t count, double scale, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<double> values(count);
  for (double& value : values) value = scale * std::normal_distribution<double>()(random);
  return values;
}

void check_against_definition(const Tensor& a, const Tensor& b) {
  long double squares = 0, a_squares = 0, b_squares = 0, dot = 0, sum = 0, largest = 0;
  std::int64_t first = -1;
  for (std::int64_t i = 0; i < a.size(); ++i) {
    const long double x = a.at({i});
    const long double y = b.at({i});
    if (std::isinf(x) && x == y) continue;
    if (x != y && first < 0) first = i;
    largest = std::max(largest, std::abs(x - y));
    sum += std::abs(x - y);
    squares += (x - y) * (x - y);
    a_squares += x * x;
    b_squares += y * y;
    dot += x * y;
  }
  const auto near = [](long double value) {
    return doctest::Approx(static_cast<double>(value)).epsilon(1e-5).scale(0);
  };
  on_each_backend([&](Placer& place) {
    const Difference got = compare(place(a.view()), place(b.view()));
    CHECK(got.first == first);
    if (first < 0) return;
    CHECK(got.max_abs == near(largest));
    CHECK(std::abs(a.at({got.max_abs_at}) - b.at({got.max_abs_at})) == got.max_abs);
    CHECK(got.mean_abs == near(sum / a.size()));
    CHECK(got.rel_error == near(std::sqrt(squares / a_squares)));
    CHECK(got.cosine == near(dot / std::sqrt(a_squares * b_squares)));
  });
}

}  // namespace

TEST_CASE("compare follows its definition for each pair of dtypes and any length") {
  using enum DType;
  for (const std::size_t count : {1, 7, 33, 2049, 4500}) {
    for (const DType left : {float64, float32, float16, bfloat16, float8_e5m2}) {
      for (const DType right : {float64, float32, float16, bfloat16}) {
        auto values = normal_values(count, 3, count);
        if (count > 30) values[count / 2] = -inf;
        const Tensor a = tensor_of(values, left);
        for (double& value : values) value *= 1.01;
        check_against_definition(a, tensor_of(values, right));
      }
    }
  }
}

TEST_CASE("compare keeps its accuracy where squares overflow or vanish") {
  for (const auto& [dtype, scale] : {std::pair(DType::float32, 1e37),
                                     {DType::float32, 1e-30},
                                     {DType::float64, 1e300},
                                     {DType::float64, 1e-300}}) {
    auto values = normal_values(5000, scale, 1);
    const Tensor a = tensor_of(values, dtype);
    for (std::size_t i = 4200; i < values.size(); ++i) values[i] *= 1.5;
    check_against_definition(a, tensor_of(values, dtype));
  }
}

TEST_CASE("compare misses no pair, whatever whole blocks of either side are filled with") {
  using enum DType;
  constexpr std::size_t count = 4200;
  for (const DType dtype : {float64, float32, float16, bfloat16, float8_e5m2}) {
    std::vector<Tensor> fills;
    for (const double scale :
         {0.0, 1e-300, 1e-42, 1e-7, 1.0, 1e4, 5e37, 1e300, inf, std::nan("")}) {
      auto values = normal_values(count, 1, fills.size());
      for (std::size_t i = 0; i < count; ++i) values[i] = i < 4096 ? values[i] * scale : 1;
      fills.push_back(tensor_of(values, dtype));
    }
    for (const Tensor& a : fills) {
      for (const Tensor& b : fills) {
        std::int64_t mismatched = 0, first = -1;
        for (std::int64_t i = a.size(); i-- > 0;) {
          const double x = a.at({i}), y = b.at({i});
          if (x == y || (std::isnan(x) && std::isnan(y))) continue;
          first = i;
          mismatched += std::isfinite(x) && std::isfinite(y) ? 0 : 1;
        }
        on_each_backend([&](Placer& place) {
          const Difference got = compare(place(a.view()), place(b.view()));
          REQUIRE(std::tuple(got.mismatched, got.first, got.rel_error > 0) ==
                  std::tuple(mismatched, first, first >= 0));
        });
      }
    }
  }
}

TEST_CASE("compare counts steps of the coarser dtype, through zero and the subnormals") {
  using enum DType;
  on_each_backend([&](Placer& place) {
    const auto steps = [&](double x, DType left, double y, DType right) {
      return compare(place(tensor_of({x}, left).view()), place(tensor_of({y}, right).view()))
          .max_ulp;
    };
    CHECK(steps(1, float32, 1 + 0x1p-22, float32) == 2);
    CHECK(steps(1 - 0x1p-11, float16, 1 + 0x1p-10, float32) == 2);
    CHECK(steps(-0x1p-24, float16, 3 * 0x1p-24, float16) == 4);
    CHECK(steps(1, float64, 1 + 0x1p-8, bfloat16) == 0);
    CHECK(steps(1 + 0x1p-8, float64, 1, bfloat16) == 0.5);
    CHECK(steps(0x1p1000, float64, 0x1p1000 + 0x1p948, float64) == 1);
    CHECK(steps(5, int32, -2, int8) == 7);
  });
}

TEST_CASE("compare tells long integers and complex parts apart, and counts mismatches") {
  const std::vector<std::int64_t> large{5, INT64_MAX}, next{5, INT64_MAX - 1};
  const std::vector<std::complex<float>> turned{{1, 0}, {0, 1}}, other{{1, 0}, {1, 0}};
  on_each_backend([&](Placer& place) {
    CHECK(compare(place(large), place(next)).max_abs == 1);
    CHECK(compare(place(turned), place(other)).first == 1);
    CHECK(compare(large, place(next)).first == 1);
    const std::vector<float> a{NAN, INFINITY, 1, 1, -INFINITY, 0.0F, 100},
        b{NAN, INFINITY, 2, NAN, INFINITY, -0.0F, 101};
    const Difference got = compare(place(a), place(b), {.rtol = 0.02});
    CHECK(std::tuple(got.mismatched, got.outside, got.first, got.max_abs_at) ==
          std::tuple(2, 3, 2, 3));
    CHECK(got.rel_error == inf);
  });
}

TEST_CASE("a transposed view copies, compares and sketches as its elements do one by one") {
  using enum DType;
  for (const DType dtype : {float64, float32, bfloat16, float8_e5m2}) {
    for (const Dims& shape : {Dims{1, 300, 531}, Dims{3, 70, 131}, Dims{2, 2500, 67}}) {
      const Tensor flat = tensor_of(normal_values(element_count(shape), 1, 3), dtype);
      View view(flat.view().data, dtype, shape);
      std::swap(view.shape[1], view.shape[2]);
      std::swap(view.strides[1], view.strides[2]);
      std::vector<std::byte> bytes;
      for (std::int64_t i = 0; i < view.size(); ++i) {
        const std::byte* element = view.address(unravel(i, view.shape));
        bytes.insert(bytes.end(), element, element + itemsize(dtype));
      }
      const View dense(bytes.data(), dtype, view.shape);
      CHECK(std::memcmp(Tensor::copy_of(view).view().data, bytes.data(), bytes.size()) == 0);
      CHECK(sketch(view) == sketch(dense));
      bytes[20'001 * itemsize(dtype)] ^= std::byte{1};
      const Difference got = compare(view, dense);
      CHECK(std::pair(got.first, got.max_abs_at) ==
            std::pair<std::int64_t, std::int64_t>(20'001, 20'001));
    }
  }
}

TEST_CASE("compare and sketch do not depend on threads" * doctest::test_suite("threads")) {
  const auto a = normal_values(3 << 20, 1, 1);
  const auto b = normal_values(3 << 20, 1, 2);
  CHECK(compare(a, b, {}, {.count = 1}).rel_error == compare(a, b, {}, {.count = 4}).rel_error);
  CHECK(sketch(a, {.count = 1}) == sketch(a, {.count = 4}));
}

TEST_CASE("a sketch follows its definition, in row-major order") {
  for (const std::int64_t rows : {1, 3, 64, 1100}) {
    for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16, DType::float64}) {
      auto values = normal_values(rows * 61, 1, rows);
      values[5] = -inf;
      const Tensor stored = tensor_of(values, dtype);
      View view(stored.view().data, dtype, {rows, 61});
      if (rows == 64) view.strides = {itemsize(dtype), rows * itemsize(dtype)};
      std::array<double, 64> expected{};
      std::uint64_t position = 0;
      for_each_value(view, [&](double value) {
        const std::uint64_t signs = signs_of_run(position / 64);
        const std::uint64_t bucket = (position++ - rotation_of_run(signs)) % 64;
        if (std::isfinite(value)) expected[bucket] += (signs >> bucket & 1) != 0 ? -value : value;
      });
      on_each_backend(
          [&](Placer& place) { CHECK(compare(expected, sketch(place(view))).max_abs < 1e-4); });
    }
  }
}

TEST_CASE("sketches estimate dense, one-row, one-channel and one-element errors") {
  const auto values = normal_values(128 * 256, 1, 3);
  for (const auto& [first, stride, count] :
       {std::array{0, 1, 128 * 256}, {512, 1, 256}, {7, 256, 128}, {99, 1, 1}}) {
    auto changed = values;
    for (int i = 0; i < count; ++i) changed[first + i * stride] += 1;
    const double estimate =
        compare(sketch(values), sketch(changed)).rel_error * summarize(sketch(values)).norm();
    CHECK(estimate == doctest::Approx(std::sqrt(count)).epsilon(0.3).scale(0));
  }
}
