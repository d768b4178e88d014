#include "view/pane.h"

#include <algorithm>
#include <bit>

#include "kernels/convert.h"
#include "kernels/decode.h"
#include "kernels/search.h"
#include "kernels/summarize.h"

namespace tensorblame::view {
namespace {

constexpr std::int64_t most_counted = 1 << 22;
constexpr std::array<std::int64_t, 2> most_cells{64, 128};

Dims integers_in(const Query& query, std::string_view name) {
  Dims integers;
  const std::string text = query.text(name);
  for (const std::string_view part : split(text, ',')) {
    if (const auto value = parse_integer(part)) integers.push_back(*value);
  }
  return integers;
}

/// Which part of a tensor is shown. Whatever the query gives out of range is brought into it.
struct Plane {
  Plane(const Query& query, const View& view) : at(integers_in(query, "at")) {
    const auto rank = static_cast<std::int64_t>(view.rank());
    const Dims asked = integers_in(query, "axes");
    const auto is_axis = [&](std::int64_t axis) { return axis >= 0 && axis < rank; };
    const bool is_valid =
        asked.size() == 2 && is_axis(asked[0]) && is_axis(asked[1]) && asked[0] != asked[1];
    axes = is_valid ? std::array{asked[0], asked[1]} : last_long_axes(view.shape);
    // With no index given, the plane that holds the first bad value.
    if (at.size() != view.rank())
      at = unravel(std::max<std::int64_t>(find_first(view, any_kind), 0), view.shape);
    for (std::size_t axis = 0; axis < view.rank(); ++axis)
      at[axis] = std::clamp<std::int64_t>(at[axis], 0, view.shape[axis] - 1);
    const Dims window = integers_in(query, "window");
    for (std::size_t i = 0; i < 2; ++i) {
      const std::int64_t extent = axes[i] >= 0 ? view.shape[axes[i]] : 1;
      begin[i] = window.size() == 4 ? std::clamp<std::int64_t>(window[2 * i], 0, extent - 1) : 0;
      end[i] = window.size() == 4 ? std::clamp(window[2 * i + 1], begin[i] + 1, extent) : extent;
      block[i] = (end[i] - begin[i] + most_cells[i] - 1) / most_cells[i];
    }
  }

  static std::array<std::int64_t, 2> last_long_axes(const Dims& shape) {
    std::array<std::int64_t, 2> axes{-1, -1};
    for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] > 1) axes = {axes[1], axis};
    }
    return axes;
  }

  View cell(const View& view, std::int64_t row, std::int64_t column) const {
    Dims corner = at;
    Dims shape{1, 1};
    Dims strides{0, 0};
    for (std::size_t i = 0; const std::int64_t first : {row, column}) {
      if (axes[i] >= 0) {
        corner[axes[i]] = first;
        shape[i] = std::min(block[i], end[i] - first);
        strides[i] = view.strides[axes[i]];
      }
      ++i;
    }
    View part = view;
    std::tie(part.data, part.shape, part.strides) =
        std::tuple(view.address(corner), shape, strides);
    return part;
  }

  Dims at;
  std::array<std::int64_t, 2> axes{};  ///< -1 where the tensor has too few.
  std::array<std::int64_t, 2> begin{};
  std::array<std::int64_t, 2> end{};
  std::array<std::int64_t, 2> block{};
};

double worst_of(const Summary& summary) {
  if (summary.nan > 0) return Summary::none;
  if (summary.non_finite() > 0) return summary.pos_inf > 0 ? INFINITY : -INFINITY;
  return -summary.min > summary.max ? summary.min : summary.max;
}

/// The shortest decimal that names the same float32, where that is all that the element holds.
double shortest(double value, DType dtype) {
  if (!is_float(dtype) || dtype == DType::float64 || !std::isfinite(value)) return value;
  return std::strtod(fmt::to_string(static_cast<float>(value)).c_str(), nullptr);
}

void write_limits_of(JsonWriter& json, DType dtype) {
  // The two smallest positive values are neighbours, and the spacing first grows above twice the
  // smallest normal one.
  const auto value_of = [&](std::uint64_t bits) {
    const View one(&bits, dtype, {});
    return read_element(one, one.bytes());
  };
  std::uint64_t bits = 1;
  while (bits < std::uint64_t{1} << (8 * itemsize(dtype) - 2) &&
         value_of(4 * bits) == 4 * value_of(bits))
    bits *= 2;
  json.object([&] {
    json.field("dtype", name(dtype));
    json.field("tiny", value_of(1));
    json.field("normal", value_of(bits));
    json.field("max", largest_finite(dtype));
  });
}

}  // namespace

void write_histogram(JsonWriter& json, const Tensor& values) {
  View view = values.view();
  // Odd strides, so that a sample does not keep to the same few channels.
  while (view.size() > most_counted) {
    const auto axis = std::ranges::max_element(view.shape) - view.shape.begin();
    view.shape[axis] = (view.shape[axis] + 2) / 3;
    view.strides[axis] *= 3;
  }
  constexpr int bias = 1023;
  std::array<std::array<std::int64_t, 2048>, 2> counts{};
  for_each_value(view, [&](double value) {
    const auto bits = std::bit_cast<std::uint64_t>(value);
    counts[bits >> 63][bits >> 52 & 0x7ff] += value != 0 ? 1 : 0;
  });
  json.object([&] {
    json.field("counted", view.size());
    json.key("bins").array(std::views::iota(0, 2047), [&](int exponent) {
      if (counts[0][exponent] + counts[1][exponent] == 0) return;
      json.object([&] {
        json.field("exponent", exponent - bias);
        json.field("positive", counts[0][exponent]);
        json.field("negative", counts[1][exponent]);
      });
    });
  });
}

void write_limits(JsonWriter& json, DType dtype) {
  json.array([&] {
    if (!is_float(dtype)) return;
    write_limits_of(json, dtype);
    if (largest_finite(dtype) > 1e30) write_limits_of(json, DType::float16);
  });
}

void write_slices(JsonWriter& json, std::span<const Tensor> tensors, const Query& query) {
  if (tensors.back().size() == 0) throw Error("this tensor has no elements");
  const Plane plane(query, tensors.back().view());
  json.object([&] {
    json.field("shape", tensors.back().shape());
    json.field("axes", plane.axes);
    json.field("at", plane.at);
    json.field("begin", plane.begin);
    json.field("end", plane.end);
    json.field("block", plane.block);
    json.key("planes").array(tensors, [&](const Tensor& tensor) {
      json.array([&] {
        for (std::int64_t row = plane.begin[0]; row < plane.end[0]; row += plane.block[0]) {
          for (std::int64_t column = plane.begin[1]; column < plane.end[1];
               column += plane.block[1])
            json.value(
                shortest(worst_of(summarize_unlocated(plane.cell(tensor.view(), row, column))),
                         tensor.dtype()));
        }
      });
    });
  });
}

Tensor residual_of(const Tensor& reference, const Tensor& candidate) {
  const auto errors = std::make_shared<std::vector<double>>();
  errors->reserve(reference.size());
  for_each_value(candidate.view(), [&](double value) { errors->push_back(value); });
  auto next = errors->begin();
  for_each_value(reference.view(), [&](double expected) {
    double& got = *next++;
    got = got == expected || (std::isnan(got) && std::isnan(expected)) ? 0 : got - expected;
  });
  return Tensor::borrow(View(errors->data(), reference.shape()), errors);
}

}  // namespace tensorblame::view
