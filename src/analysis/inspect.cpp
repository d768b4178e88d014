#include "analysis/inspect.h"

#include <set>

#include "formats/input.h"
#include "kernels/convert.h"
#include "tensor/words.h"
#include "watch/pattern.h"

namespace tensorblame {
namespace {

Item find_item(const Source& source, const std::string& name, std::size_t& candidates) {
  const Pattern pattern(name.empty() ? "*" : name);
  std::optional<Item> chosen;
  std::set<std::string> matching;
  std::set<std::string> others;
  source.for_each([&](Item& item) {
    const bool has_exact = chosen && chosen->name == name;
    if (!pattern.matches(item.name) || (has_exact && item.name != name))
      return void(others.insert(item.name));
    if (item.name == name && !has_exact) {
      matching.clear();
      chosen.reset();
      candidates = 0;
    }
    ++candidates;
    if (matching.insert(item.name); matching.size() > 1) return;
    if (!chosen || !chosen->skipped.empty() || chosen->summarize().non_finite() == 0) chosen = item;
  });
  if (matching.size() > 1) {
    throw Error(fmt::format("{} tensors match, such as {} and {}: name one", matching.size(),
                            *matching.begin(), *std::next(matching.begin())));
  }
  if (chosen && !chosen->skipped.empty())
    throw Error(fmt::format("{} cannot be shown: {}", chosen->name, chosen->skipped));
  if (chosen) return *chosen;
  const std::vector<std::string_view> names(others.begin(), others.end());
  const std::string_view closest = closest_word(name, names);
  throw Error(fmt::format("no tensor is named {}; {}", name,
                          closest.empty() ? "`tensorblame stats` lists them"
                                          : fmt::format("did you mean {}?", closest)));
}

}  // namespace

Tensor apply_slice(Tensor tensor, std::string_view text) {
  std::string_view inner = trim(text);
  if (inner.starts_with('[') && inner.ends_with(']'))
    inner = trim(inner.substr(1, inner.size() - 2));
  if (inner.ends_with(',')) inner.remove_suffix(1);
  const auto parts = split(inner, ',');
  const auto reject = [&](std::string_view why) {
    return Error(fmt::format("cannot take the slice {}: {}", text, why));
  };
  const auto ellipses = std::ranges::count(parts, "...", trim);
  const std::int64_t spare_axes =
      static_cast<std::int64_t>(tensor.rank()) - (std::ssize(parts) - ellipses);
  if (spare_axes < 0)
    throw reject(fmt::format("the tensor has shape {}", format_shape(tensor.shape())));
  if (ellipses > 1) throw reject("it has more than one ...");
  std::int64_t axis = 0;
  for (const std::string_view part : parts) {
    if (trim(part) == "...") {
      axis += spare_axes;
      continue;
    }
    auto bounds = split(part, ':');
    const auto number = [&](std::size_t i, std::optional<std::int64_t> fallback) {
      const auto value =
          i >= bounds.size() || trim(bounds[i]).empty() ? fallback : parse_integer(trim(bounds[i]));
      if (!value || bounds.size() > 3)
        throw reject("use integers, ranges and ..., as in 0,2:5,...");
      return *value;
    };
    if (bounds.size() <= 1) {
      tensor = tensor.select(axis, number(0, std::nullopt));
      continue;
    }
    const std::int64_t step = number(2, 1);
    constexpr std::int64_t far = INT64_MAX;
    tensor =
        tensor.slice(axis++, number(0, step < 0 ? far : 0), number(1, step < 0 ? -far : far), step);
  }
  return tensor;
}

Inspection inspect(const Source& source, const std::string& name, std::string_view slice) {
  Inspection result;
  Item& item = result.item = find_item(source, name, result.candidates);
  if (item.values == nullptr) {
    if (!slice.empty())
      throw Error(fmt::format("only a summary of {} was kept, so it cannot be sliced", item.name));
    return result;
  }
  const Tensor& values = result.values.emplace(apply_slice(item.values->load(), slice));
  item.shape = values.shape();
  const Summary& summary = item.summary.emplace(values.summary());
  if (summary.finite() > 0) {
    Histogram& histogram = result.histogram.emplace(summary, summary.min < summary.max ? 12 : 1);
    for_each_value(values.view(), [&](double value) { histogram.add(value); });
  }
  for (std::size_t axis = 0; axis < values.rank() && summary.non_finite() > 0; ++axis) {
    result.bad_by_axis.push_back(values.bad_samples(static_cast<std::int64_t>(axis)));
  }
  return result;
}

}  // namespace tensorblame
