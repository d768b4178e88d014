#include <map>

#include "report/diff_report.h"
#include "report/json.h"

namespace tensorblame {
namespace {

void write_line(JsonWriter& json, const SourceLine& line) {
  json.field("file", non_empty(line.file));
  json.field("line", only_if(!line.file.empty(), line.line));
}

void write_side_fields(JsonWriter& json, const Side& side) {
  json.field("name", non_empty(side.name));
  json.field("op", non_empty(side.op));
  json.field("module", non_empty(side.module));
  json.field("dtype", non_empty(side.type));
  json.field("shape", only_if(!side.type.empty(), side.shape));
  json.field("step", only_if(side.step >= 0, side.step));
  write_line(json, side.line);
  if (side.inner_line.file.empty()) return json.field("inner", std::nullopt);
  json.key("inner").object([&] { write_line(json, side.inner_line); });
}

void write_side(JsonWriter& json, const Side& side) {
  json.object([&] { write_side_fields(json, side); });
}

void write_doubt(JsonWriter& json, const Doubt& doubt) {
  json.object([&] {
    json.field("kind", name(doubt.kind));
    json.field("reason", doubt.reason);
    json.field("remedy", doubt.remedy);
    doubt.at ? write_side(json.key("at"), *doubt.at) : json.field("at", std::nullopt);
  });
}

void write_reach(JsonWriter& json, const Reach& reach) {
  json.object([&] {
    write_side(json.key("last"), reach.last);
    json.field("checked", reach.checked);
    json.field("total", reach.total);
  });
}

void write_pair(JsonWriter& json, const Pair& pair) {
  json.object([&] {
    write_side(json.key("reference"), pair.reference);
    write_side(json.key("candidate"), pair.candidate);
    json.field("status", name(pair.status));
    json.field("rel_error", if_number(pair.rel_error));
    const Difference difference = pair.difference.value_or(Difference{});
    const bool has_values = pair.difference.has_value();
    json.field("max_abs", only_if(has_values, difference.max_abs));
    json.field("mean_abs", only_if(has_values, difference.mean_abs));
    json.field("cosine", only_if(has_values, difference.cosine));
    json.field("max_ulp", only_if(has_values, difference.max_ulp));
    json.field("max_abs_at", only_if(difference.max_abs_at >= 0, difference.max_abs_at));
    json.field("first_diff", only_if(difference.first >= 0, difference.first));
    json.field("own_error", if_number(pair.own_error));
    json.field("limit", if_number(pair.limit));
    json.field("explanation", non_empty(pair.explanation));
    json.field("paired_by", pair.paired_by);
    json.field("layout", non_empty(pair.layout));
    json.field("judged_by", name(pair.method));
  });
}

}  // namespace

std::string diff_json(const Diff& diff) {
  JsonWriter json;
  const auto pair = [&](const Pair& x) { write_pair(json, x); };
  json.object([&] {
    json.field("verdict", name(diff.verdict));
    diff.first ? write_pair(json.key("first"), *diff.first) : json.field("first", std::nullopt);
    json.key("doubts").array(diff.doubts, [&](const Doubt& doubt) { write_doubt(json, doubt); });
    diff.reach ? write_reach(json.key("reach"), *diff.reach) : json.field("reach", std::nullopt);
    json.key("span").array(diff.span, [&](const Side& side) { write_side(json, side); });
    json.key("inputs").array(diff.inputs, pair);
    json.key("pairs").array(diff.pairs, pair);
    json.key("unpaired").array(diff.unpaired, [&](const Unpaired& tensor) {
      json.object([&] {
        json.field("side", tensor.in_neither     ? "neither"
                           : tensor.in_reference ? "reference"
                                                 : "candidate");
        write_side_fields(json, tensor.side);
        json.field("covered", tensor.is_covered);
        json.field("fails", tensor.fails);
      });
    });
    const auto sensitivity = sensitivity_of(diff);
    json.field("smallest_visible",
               only_if(sensitivity.has_value(), sensitivity ? sensitivity->typical : 0));
    json.field("notes", diff.notes);
    json.field("unobserved", diff.unobserved);
  });
  return json.str();
}

std::string tolerances_json(const Diff& diff) {
  std::vector<std::string_view> order;
  std::map<std::string_view, Bounds> widest;
  for (const auto& [name, bounds] : diff.suggested) {
    const auto [entry, is_new] = widest.try_emplace(name, bounds);
    if (is_new) order.push_back(name);
    entry->second = {std::max(entry->second.max_abs, bounds.max_abs),
                     std::max(entry->second.mean_abs, bounds.mean_abs)};
  }
  JsonWriter json;
  json.object([&] {
    json.field("_comment", std::array{"Written by `tensorblame diff --write-tolerances`, from a "
                                      "run that was taken to be good."});
    for (const std::string_view name : order) {
      json.key(name).object([&] {
        json.field("max_abs", widest[name].max_abs);
        json.field("mean_abs", widest[name].mean_abs);
      });
    }
  });
  return json.str();
}

}  // namespace tensorblame
