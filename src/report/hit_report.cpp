#include "report/hit_report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

#include "report/text.h"

namespace tensorblame {
namespace {

std::string cast_lines(std::span<const CastRisk> risks, std::size_t most) {
  std::map<std::pair<DType, bool>, std::vector<std::string>> groups;
  for (const CastRisk& risk : risks) {
    groups[{risk.dtype, !risk.overflows}].push_back(
        fmt::format("{} ({})", printable(risk.tensor), format_number(risk.abs_max)));
  }
  std::string text;
  for (const auto& [key, names] : groups) {
    text += fmt::format("in {}, {} would {}: {}{}\n", name(key.first),
                        counted(names.size(), "tensor"), key.second ? "vanish" : "overflow",
                        fmt::join(std::span(names).first(std::min(names.size(), most)), ", "),
                        names.size() > most ? ", ..." : "");
  }
  return text;
}

/// The first hit of each rule on each tensor, gravest first, with how many there were.
std::vector<std::pair<const Hit*, std::uint64_t>> distinct(std::span<const Hit> hits) {
  std::map<std::tuple<std::string_view, std::string_view, Severity, unsigned>, std::size_t> index;
  std::vector<std::pair<const Hit*, std::uint64_t>> firsts;
  for (const Hit& hit : hits) {
    const auto [found, added] = index.try_emplace(
        {hit.rule, hit.tensor.empty() ? hit.op : hit.tensor, hit.severity, hit.error},
        firsts.size());
    if (added) firsts.emplace_back(&hit, 0);
    ++firsts[found->second].second;
  }
  std::ranges::stable_sort(firsts, std::greater(),
                           [](const auto& first) { return first.first->severity; });
  return firsts;
}

/// The start of the closing line, which ends with the number of tensors.
std::string outcome(const CheckResult& result, std::uint64_t found, bool has_warnings) {
  if (found > 0) return counted(found, "hit");
  if (result.saw_too_little) return "too little of the run was recorded to say; no hit";
  if (result.exit_status() != 0) return "not every rule could be checked; no hit";
  return has_warnings ? "no error" : "nothing found";
}

}  // namespace

std::string hits_text(std::span<const Hit> hits, std::size_t most_per_rule) {
  std::string text;
  std::map<std::string_view, std::size_t> tensors_of_rule;
  for (const auto& [hit, times] : distinct(hits)) {
    if (++tensors_of_rule[hit->rule] > most_per_rule) continue;
    text += hit->str() +
            (times > 1 ? fmt::format(", and {}\n", counted(times - 1, "more time")) : "\n");
  }
  for (const auto& [rule, tensors] : tensors_of_rule) {
    if (tensors > most_per_rule)
      text += fmt::format("... {} on {}\n", printable(rule),
                          counted(tensors - most_per_rule, "more tensor"));
  }
  return text;
}

std::string rule_warnings(std::span<const RuleStatus> rules) {
  std::string text;
  for (const RuleStatus& rule : rules) {
    if (rule.checks > 0) continue;
    text +=
        fmt::format("{}: {}\n", rule.matches == 0 ? "matched no tensor" : "could never be checked",
                    printable(rule.text));
  }
  return text;
}

void write_hits(JsonWriter& json, std::span<const Hit> hits) {
  json.array(hits, [&](const Hit& hit) {
    json.object([&] {
      json.field("rule", hit.rule);
      json.field("severity", name(hit.severity));
      json.field("tensor", non_empty(hit.tensor));
      json.field("step", only_if(hit.step >= 0, hit.step));
      json.field("rank", only_if(hit.rank >= 0, hit.rank));
      json.key("actual").object([&] {
        for (const auto& [statistic, value] : hit.actual) json.field(statistic, value);
      });
      json.field("op", non_empty(hit.op));
      json.field("file", non_empty(hit.file));
      json.field("line", only_if(hit.line > 0, hit.line));
      json.field("message", non_empty(hit.message));
      json.field("error", hit.error);
    });
  });
}

std::string check_text(const CheckResult& result, bool all) {
  std::vector<Hit> shown;
  std::uint64_t found = 0;
  for (const Hit& hit : result.hits.hits()) {
    found += is_finding(hit) ? 1 : 0;
    if (all || hit.rule_id != 0 || hit.severity > Severity::info) shown.push_back(hit);
  }
  const std::size_t most = all ? SIZE_MAX : 20;
  std::string text = hits_text(shown, most) + hits_text(result.unchecked.hits(), all ? most : 3) +
                     rule_warnings(result.rules) + cast_lines(result.casts, all ? most : 3) +
                     omission_lines(result.skipped, result.gaps);
  text += result.tensors == 0 ? "no tensor was found, so nothing was checked"
                              : fmt::format("{} in {}", outcome(result, found, !shown.empty()),
                                            counted(result.tensors, "tensor"));
  if (const auto hidden = result.hits.hits().size() - shown.size())
    text += fmt::format("; --all adds {}", counted(hidden, "note"));
  if (const auto dropped = result.hits.dropped())
    text += fmt::format("; {} not listed", counted(dropped, "more hit"));
  return text + "\n";
}

std::string check_json(const CheckResult& result) {
  JsonWriter json;
  write_check(json, result, result.hits.hits());
  return json.str();
}

std::vector<Hit> first_hits(std::span<const Hit> hits, std::size_t most) {
  std::vector<Hit> firsts;
  const auto all = distinct(hits);
  for (const auto& [hit, times] : all | std::views::take(most)) firsts.push_back(*hit);
  return firsts;
}

void write_check(JsonWriter& json, const CheckResult& result, std::span<const Hit> hits) {
  json.object([&] {
    write_hits(json.key("hits"), hits);
    write_hits(json.key("unchecked"), result.unchecked.hits());
    json.key("rules").array(result.rules, [&](const RuleStatus& rule) {
      json.object([&] {
        json.field("rule", rule.text);
        json.field("matches", rule.matches);
        json.field("checks", rule.checks);
        json.field("hits", rule.hits);
      });
    });
    json.key("casts").array(result.casts, [&](const CastRisk& risk) {
      json.object([&] {
        json.field("tensor", risk.tensor);
        json.field("dtype", name(risk.dtype));
        json.field("would", risk.overflows ? "overflow" : "vanish");
        json.field("abs_max", risk.abs_max);
      });
    });
    write_omissions(json, result.skipped, result.gaps);
    json.field("tensors", result.tensors);
    json.field("hits_dropped", result.hits.dropped());
    json.field("status", result.exit_status());
  });
}

}  // namespace tensorblame
