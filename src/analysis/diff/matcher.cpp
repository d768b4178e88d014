#include "analysis/diff/matcher.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "analysis/diff/masks.h"
#include "kernels/decode.h"
#include "kernels/sketch.h"

namespace tensorblame {
namespace {

constexpr std::size_t most_samples = 384;
constexpr std::size_t first_samples = 32;
constexpr std::size_t highest_permuted_rank = 4;
constexpr std::size_t most_learned = 64;

class Sampler {
 public:
  explicit Sampler(const Tensor& tensor) : view_(tensor.view()) {}

  /// Masks and other values that are not finite come as NaN.
  float operator[](std::int64_t index) const {
    const float value = view_.dtype == DType::float32
                            ? static_cast<const float*>(view_.data)[index]
                            : static_cast<float>(read_element(
                                  view_, view_.bytes() + index * itemsize(view_.dtype)));
    return std::abs(value) < -mildest_mask || (std::isfinite(value) && !is_usual_mask(value))
               ? value
               : NAN;
  }

 private:
  const View& view_;
};

/// The Canberra distance, in which a few huge channels count no more than any others, over what it
/// is by chance. A small penalty tells a tensor from its multiples.
double distance_of(std::span<float> left, std::span<float> right) {
  std::size_t count = 0;
  float one_sided = 0;
  float left_sum = 0;
  float right_sum = 0;
  for (std::size_t i = 0; i < left.size(); ++i) {
    one_sided += std::isnan(left[i]) != std::isnan(right[i]) ? 1 : 0;
    if (std::isnan(left[i]) || std::isnan(right[i])) continue;
    left_sum += std::sqrt(std::abs(left[count] = left[i]));
    right_sum += std::sqrt(std::abs(right[count] = right[i]));
    ++count;
  }
  if (left_sum == 0 || right_sum == 0) return 1;
  const float scale = (left_sum / right_sum) * (left_sum / right_sum);
  if (count < 8) {
    float worst = 0;
    for (std::size_t i = 0; i < count; ++i)
      worst = std::max(
          worst, std::abs(left[i] - right[i]) / (std::abs(left[i]) + std::abs(right[i]) + 1e-30F));
    return worst;
  }
  const auto term = [&](std::size_t i, std::size_t j) {
    return std::abs(left[i] - scale * right[j]) /
           (std::abs(left[i]) + scale * std::abs(right[j]) + 1e-30F);
  };
  float matched = one_sided;
  float by_chance = one_sided + term(count - 1, 0);
  for (std::size_t i = 0; i < count; ++i) matched += term(i, i);
  for (std::size_t i = 0; i + 1 < count; ++i) by_chance += term(i, i + 1);
  if (by_chance < 1e-4F * static_cast<float>(count)) return 1;
  return matched / by_chance + 0.05 * std::min(std::abs(std::log(scale)), 3.0F);
}

/// Each way to order the axes of one side, with the other side as it lies.
std::vector<Alignment> transposes(const Walk& reference, const Walk& candidate) {
  std::vector<Alignment> found{{reference, candidate, squeezed(candidate.shape)}};
  for (Walk Alignment::* side : {&Alignment::reference, &Alignment::candidate}) {
    const Walk whole = found.front().*side;
    std::vector<std::size_t> axes;
    for (std::size_t axis = 0; axis < whole.shape.size(); ++axis) {
      if (whole.shape[axis] != 1) axes.push_back(axis);
    }
    const Dims other = squeezed(side == &Alignment::reference ? candidate.shape : reference.shape);
    while (axes.size() <= highest_permuted_rank && std::ranges::next_permutation(axes).found) {
      Alignment next{reference, candidate, other, true};
      Walk& walk = next.*side;
      walk.shape = walk.strides = {};
      for (const std::size_t axis : axes) {
        walk.shape.push_back(whole.shape[axis]);
        walk.strides.push_back(whole.strides[axis]);
      }
      if (side == &Alignment::reference || walk.shape != other) found.push_back(next);
    }
  }
  return found;
}

Walk cut(Walk walk, std::size_t axis, std::int64_t length) {
  walk.shape[axis] = walk.length = length;
  return walk;
}

/// Slices come side by side from the start, and one may be the last few entries.
std::vector<std::int64_t> starts_of(std::int64_t extent, std::int64_t length) {
  std::vector<std::int64_t> starts;
  for (std::int64_t start = 0; start + length <= extent; start += length) starts.push_back(start);
  if (starts.back() + length < extent) starts.push_back(extent - length);
  return starts;
}

Dims as_matrix(const Dims& shape) {
  const std::int64_t columns = shape[shape.size() - 1];
  return {element_count(shape) / columns, columns};
}

}  // namespace

bool Match::is_similar() const {
  const auto samples = static_cast<double>(std::min<std::int64_t>(alignment.size(), most_samples));
  return samples >= 32 && distance < 0.85 - 2.5 / std::sqrt(samples);
}

void Matcher::add_slices(const Dims& reference, const Dims& candidate,
                         std::vector<Family>& found) const {
  const bool cuts_reference = element_count(reference) > element_count(candidate);
  const Walk larger = Walk::over(cuts_reference ? reference : candidate);
  const Walk smaller = Walk::over(cuts_reference ? candidate : reference);
  for (std::size_t axis = 0; axis < larger.shape.size(); ++axis) {
    const std::int64_t others = element_count(larger.shape) / larger.shape[axis];
    if (element_count(smaller.shape) % others != 0) continue;
    const Walk part = cut(larger, axis, element_count(smaller.shape) / others);
    for (const Alignment& alignment :
         cuts_reference ? transposes(part, smaller) : transposes(smaller, part)) {
      found.push_back({alignment, starts_of(larger.shape[axis], part.length),
                       cuts_reference ? larger.strides[axis] : 0,
                       cuts_reference ? 0 : larger.strides[axis]});
    }
  }
  // Some of the reference's rows, each padded a little, as logits are.
  const Dims rows = as_matrix(reference);
  const Dims padded = as_matrix(candidate);
  if (padded[0] < rows[0] && padded[1] > rows[1] && padded[1] < rows[1] + rows[1] / 8) {
    const Alignment both{cut(Walk::over(rows), 0, padded[0]),
                         cut(Walk::over(padded), 1, rows[1]),
                         {padded[0], rows[1]}};
    found.push_back({both, starts_of(rows[0], padded[0]), rows[1]});
  }
}

/// The two halves of each group, dealt out in turn: how one RoPE convention becomes the other.
std::shared_ptr<const Order> Matcher::interleaving(std::int64_t period, bool inverse) {
  auto& known = interleavings_[{period, inverse}];
  if (known != nullptr) return known;
  Order order{
      std::vector<std::int32_t>(period),
      fmt::format("{} in groups of {}", inverse ? "de-interleaved" : "interleaved", period)};
  for (std::int32_t i = 0; i < period; ++i) {
    const auto from = static_cast<std::int32_t>(i / 2 + i % 2 * period / 2);
    order.source[inverse ? from : i] = inverse ? i : from;
  }
  return known = std::make_shared<const Order>(std::move(order));
}

void Matcher::add_orders(const Family& plain, std::vector<Family>& found) {
  const Dims& shape = plain.first.shape;
  const auto add = [&](std::shared_ptr<const Order> order, std::int64_t run) {
    Family& family = found.emplace_back(
        Family{plain.first, plain.starts, plain.reference_step, plain.candidate_step});
    family.first.order = std::move(order);
    family.first.run = run;
  };
  const auto add_along = [&](std::int64_t extent, std::int64_t span, std::int64_t run) {
    constexpr std::int64_t widest_head = 512;
    for (std::int64_t period = 4; period <= std::min(extent, widest_head); period += 2) {
      if (extent % period != 0) continue;
      add(interleaving(period, false), run);
      if (period > 4) add(interleaving(period, true), run);
    }
    for (const auto& order : learned_) {
      if (std::ssize(order->source) == extent || std::ssize(order->source) == span) add(order, run);
    }
  };
  const std::int64_t channels = shape[shape.size() - 1];
  add_along(channels, shape.size() > 1 ? channels * shape[shape.size() - 2] : 0, 1);
  if (shape.size() == 2) add_along(shape[0], 0, channels);
}

std::vector<Matcher::Family>& Matcher::families(const Dims& reference, const Dims& candidate,
                                                Effort effort) {
  std::vector<std::int64_t> key(reference.begin(), reference.end());
  key.push_back(-1 - static_cast<int>(effort));
  key.insert(key.end(), candidate.begin(), candidate.end());
  const auto [entry, is_new] = families_.try_emplace(std::move(key));
  std::vector<Family>& found = entry->second;
  if (!is_new) return found;
  if (effort == Effort::orders) {
    for (const Family& plain : families(reference, candidate, Effort::axes))
      add_orders(plain, found);
  } else if (element_count(reference) == element_count(candidate)) {
    for (const Alignment& alignment : transposes(Walk::over(reference), Walk::over(candidate)))
      found.push_back({alignment});
  } else if (std::min(element_count(reference), element_count(candidate)) >= 16) {
    add_slices(reference, candidate, found);
  }
  return found;
}

bool Matcher::may_match(const Dims& reference, const Dims& candidate) {
  return !families(squeezed(reference), squeezed(candidate), Effort::axes).empty();
}

std::optional<Match> Matcher::best(const Tensor& reference, const Tensor& candidate, Effort effort,
                                   const IsTaken& is_taken) {
  const Sampler left(reference);
  const Sampler right(candidate);
  std::array<float, most_samples> left_values;
  std::array<float, most_samples> right_values;
  std::optional<Match> best;
  for (Family& family :
       families(squeezed(reference.shape()), squeezed(candidate.shape()), effort)) {
    const auto size = static_cast<std::size_t>(family.first.size());
    for (const std::int64_t start : family.starts) {
      const auto distance_over = [&](std::size_t count) {
        count = std::min(count, size);
        for (std::size_t i = family.samples.size(); i < count; ++i) {
          const auto position =
              static_cast<std::int64_t>(size <= first_samples ? i : signs_of_run(i) % size);
          family.samples.emplace_back(family.first.reference_at(position),
                                      family.first.candidate.at(position));
        }
        for (std::size_t i = 0; i < count; ++i) {
          left_values[i] = left[family.samples[i].first + start * family.reference_step];
          right_values[i] = right[family.samples[i].second + start * family.candidate_step];
        }
        return distance_of(std::span(left_values).first(count),
                           std::span(right_values).first(count));
      };
      // A first look at few samples dismisses most layouts. Sparse data looks like nothing there.
      const double glance = distance_over(first_samples);
      if (best && glance != 1 && glance > std::min(0.8, best->distance + 0.3)) continue;
      double distance = distance_over(most_samples);
      if (best && distance >= best->distance) continue;

      Alignment alignment = family.first;
      Walk& slice = family.reference_step != 0 ? alignment.reference : alignment.candidate;
      slice.start = start;
      slice.offset = start * (family.reference_step + family.candidate_step);
      if (is_taken && is_taken(alignment.reference)) distance += 1e-3;
      if (!best || distance < best->distance) best = Match{std::move(alignment), distance};
    }
  }
  return best;
}

bool Matcher::learn_order(const Tensor& reference, const Tensor& candidate) {
  constexpr std::int64_t width = 32;
  constexpr std::int64_t most_rows = 1 << 15;
  const Dims shape = squeezed(candidate.shape());
  const Dims theirs = squeezed(reference.shape());
  if (shape.size() != 2 || shape[0] > most_rows || shape[1] < width) return false;
  const auto first_columns = [&](const Tensor& matrix, std::int64_t row_step,
                                 std::int64_t column_step) {
    std::vector<std::array<float, width>> rows(shape[0]);
    const Sampler values(matrix);
    for (std::int64_t i = 0; i < shape[0] * width; ++i)
      rows[i / width][i % width] = values[i / width * row_step + i % width * column_step];
    return rows;
  };
  const auto find_order = [&](const auto& known) -> std::optional<Order> {
    Order order{{}, "in another order"};
    std::vector<bool> is_used(shape[0]);
    for (const auto& row : first_columns(candidate, shape[1], 1)) {
      float least = 0.2F * std::inner_product(row.begin(), row.end(), row.begin(), 1e-30F);
      std::int32_t nearest = -1;
      for (std::int32_t other = 0; other < shape[0]; ++other) {
        float sum = is_used[other] ? least : 0;
        for (std::int64_t i = 0; i < width && sum < least; ++i)
          sum += (row[i] - known[other][i]) * (row[i] - known[other][i]);
        if (sum < least) std::tie(least, nearest) = std::pair(sum, other);
      }
      if (nearest < 0) return std::nullopt;
      is_used[nearest] = true;
      order.source.push_back(nearest);
    }
    return order;
  };

  std::optional<Order> order;
  if (theirs == shape) order = find_order(first_columns(reference, shape[1], 1));
  if (!order && theirs == Dims{shape[1], shape[0]})
    order = find_order(first_columns(reference, 1, shape[0]));
  const auto is_same = [&](const auto& other) { return other->source == order->source; };
  if (!order || std::ranges::is_sorted(order->source) || std::ranges::any_of(learned_, is_same))
    return false;
  if (learned_.size() == most_learned) learned_.erase(learned_.begin());
  learned_.push_back(std::make_shared<const Order>(std::move(*order)));
  std::erase_if(families_,
                [](const auto& entry) { return std::ranges::contains(entry.first, -2); });
  return true;
}

}  // namespace tensorblame
