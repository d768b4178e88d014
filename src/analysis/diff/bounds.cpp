#include "analysis/diff/bounds.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "analysis/diff/judge.h"
#include "formats/json_input.h"
#include "kernels/convert.h"
#include "tensor/words.h"

namespace tensorblame {
namespace {

constexpr double default_max_abs = 1e-3;
constexpr double default_mean_abs = 1e-4;

double read_bound(const InputFile& file, std::string_view tensor, std::string_view key,
                  const rapidjson::Value& value) {
  double bound = value.IsNumber() ? value.GetDouble() : -1;
  const std::string_view text = trim(json_text(value));
  if (!text.empty() && std::from_chars(text.begin(), text.end(), bound).ptr != text.end())
    bound = -1;
  if (!(bound >= 0)) file.fail("`{}` of {} must be a number from 0 up, or \"inf\"", key, tensor);
  return bound;
}

Bounds read_entry(const InputFile& file, std::string_view tensor, const rapidjson::Value& entry) {
  if (!entry.IsObject())
    file.fail("the entry for {} must be an object, such as {{\"max_abs\": 0.001}}", tensor);
  constexpr std::array<std::string_view, 3> keys{"max_abs", "mean_abs", "shape_optional"};
  Bounds bounds;
  for (const auto& [name, value] : entry.GetObject()) {
    const std::string key = to_lower(trim(json_text(name)));
    if (key == "max_abs") bounds.max_abs = read_bound(file, tensor, key, value);
    if (key == "mean_abs") bounds.mean_abs = read_bound(file, tensor, key, value);
    const std::string_view meant = closest_word(key, keys);
    if (!meant.empty() && meant != key && !key.starts_with('_'))
      file.fail("{} has the key `{}`: write `{}`, or start a note with _", tensor, json_text(name),
                meant);
    if (key != "shape_optional") continue;
    if (!value.IsBool()) file.fail("`{}` of {} must be true or false", key, tensor);
    bounds.shape_optional = value.GetBool();
  }
  return bounds;
}

void judge_by_bounds(Pair& pair, const Tensor& reference, const DiffOptions& options) {
  Bounds listed;
  if (options.tolerances && options.tolerances->contains(pair.reference.name))
    listed = options.tolerances->at(pair.reference.name);
  pair.bounds = {listed.max_abs.value_or(options.bounds.max_abs.value_or(default_max_abs)),
                 listed.mean_abs.value_or(options.bounds.mean_abs.value_or(default_mean_abs))};
  const Difference& difference = *pair.difference;
  const Summary values = summarize(reference.view());
  const bool is_within =
      difference.max_abs <= *pair.bounds.max_abs && difference.mean_abs <= *pair.bounds.mean_abs;
  pair.method = Method::bounds;
  pair.status = !is_within || difference.mismatched > 0 || values.nan > 0 ? Status::diverged
                : difference.first < 0                                    ? Status::identical
                                                                          : Status::noise;
  if (values.nan > 0 && difference.mismatched == 0)
    pair.explanation =
        fmt::format("NaN on both sides, in {} of {} elements", values.nan, values.count);
}

}  // namespace

Tolerances read_tolerances(const std::filesystem::path& path) {
  const Input file = InputFile::open(path);
  const auto document = parse_json_object(*file, file->bytes(), "it");
  Tolerances tolerances;
  for (const auto& [key, entry] : document.GetObject()) {
    const std::string name(json_text(key));
    if (name.starts_with('_') && !entry.IsObject()) continue;
    if (!tolerances.emplace(name, read_entry(*file, name, entry)).second)
      file->fail("it lists {} twice", name);
  }
  return tolerances;
}

void rejudge(Pair& pair, const Tensor& reference, const Tensor& candidate,
             const DiffOptions& options, bool by_bounds) {
  if (by_bounds) return judge_by_bounds(pair, reference, options);
  if (!options.exact) return;
  pair.method = Method::bits;
  pair.limit = 0;
  pair.status = has_same_bits(reference, candidate) && pair.reference.type == pair.candidate.type
                    ? Status::identical
                    : Status::diverged;
  if (pair.status == Status::identical || pair.rel_error > 0) return;
  pair.explanation = pair.reference.type != pair.candidate.type
                         ? fmt::format("the same numbers, as {} and not {}", pair.candidate.type,
                                       pair.reference.type)
                         : "other bits for a zero, a NaN or a mask";
}

void apply_contract(const Tolerances& tolerances, Diff& diff) {
  std::set<std::string> seen;
  for (Pair& pair : diff.pairs) {
    const auto listed = tolerances.find(*seen.insert(pair.reference.name).first);
    if (listed == tolerances.end() || pair.difference || !listed->second.shape_optional) continue;
    pair.status = Status::noise;
    pair.explanation += ", which the tolerance file allows; the values were not compared";
  }
  for (Unpaired& tensor : diff.unpaired) {
    tensor.fails = tolerances.contains(tensor.side.name) && seen.insert(tensor.side.name).second;
  }
  for (const auto& [name, bounds] : tolerances) {
    if (!seen.contains(name))
      diff.unpaired.push_back({.side = {.name = name}, .in_neither = true, .fails = true});
  }
}

Bounds suggest_bounds(const Tensor& reference, const Difference& observed) {
  std::vector<double> magnitudes;
  for_each_value(reference.view(), [&](double value) {
    if (std::isfinite(value) && value > -1e30) magnitudes.push_back(std::abs(value));
  });
  double p99 = 0;
  double rms = 0;
  if (!magnitudes.empty()) {
    const Summary summary = summarize(magnitudes);
    rms = std::hypot(summary.mean, summary.std);
    const double position = 0.99 * static_cast<double>(magnitudes.size() - 1);
    const auto below = magnitudes.begin() + static_cast<std::ptrdiff_t>(position);
    std::ranges::nth_element(magnitudes, below);
    const double above =
        below + 1 == magnitudes.end() ? *below : *std::min_element(below + 1, magnitudes.end());
    p99 = std::lerp(*below, above, position - std::floor(position));
  }
  return {std::max({1.5 * observed.max_abs, 1e-4 * p99, 1e-6}),
          std::max({1.5 * observed.mean_abs, 1e-5 * rms, 1e-6})};
}

}  // namespace tensorblame
