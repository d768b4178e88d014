#include "analysis/check.h"

#include <cmath>
#include <map>

#include "analysis/blame/diagnosis.h"
#include "analysis/blame/verdict.h"
#include "analysis/drift.h"
#include "analysis/echoes.h"
#include "source/read_ahead.h"
#include "source/tensor_names.h"
#include "watch/builtin.h"
#include "watch/watcher.h"

namespace tensorblame {
namespace {

void add_cast_risks(const Item& item, const Summary& summary, std::vector<CastRisk>& risks) {
  // A magnitude rounds to zero at half the smallest subnormal, and overflows half a step past the
  // top.
  struct Range {
    DType dtype;
    double vanishes_at;
    double overflows_above;
  };
  const double peak = summary.abs_max();
  if (!is_float(item.dtype) || !(peak > 0)) return;
  for (const auto& [dtype, vanishes_at, overflows_above] :
       {Range{DType::float16, 0x1p-25, std::nextafter(65520.0, 0)},
        Range{DType::float8_e4m3fn, 0x1p-10, 464},
        Range{DType::float8_e5m2, 0x1p-17, std::nextafter(61440.0, 0)}}) {
    if (peak > overflows_above || peak <= vanishes_at)
      risks.push_back({item.name, dtype, peak > overflows_above, peak});
  }
}

/// The activations of a run that float16 could not hold, each once for a rank and in the order met.
class HalfOverflows {
 public:
  void add(const Item& item, std::vector<CastRisk>& risks) {
    const Summary& summary = *item.summary;
    // Masks of -1e9 and the like only become -Inf.
    const double peak = summary.min <= -1e8 ? summary.max : summary.abs_max();
    if (!is_float(item.dtype) || !(peak >= 65520) || echoes_.is_echo("float16", item)) return;
    const auto [entry, is_new] = positions_.try_emplace({item.rank, item.name}, risks.size());
    if (is_new) risks.push_back({item.name, DType::float16, true, peak});
    risks[entry->second].abs_max = std::max(risks[entry->second].abs_max, peak);
  }

 private:
  std::map<std::pair<std::int64_t, std::string>, std::size_t> positions_;
  Echoes echoes_;
};

/// Gives the rules what a trace knows of the updates of weights that it only sampled.
class SampledUpdates {
 public:
  /// Every item must pass through here, since a weight's gradient comes before it.
  SampledUpdate of(const Item& item) {
    constexpr std::string_view suffix = ".grad";
    if (item.role == Role::gradient && item.summary && item.name.ends_with(suffix)) {
      const Summary& gradient = *item.summary;
      // Momentum goes on moving a weight whose gradient is all zeros, so that tells nothing.
      if (gradient.zero >= 0 && gradient.zero < gradient.count)
        reaches_[item.name.substr(0, item.name.size() - suffix.size())] =
            1 - static_cast<double>(gradient.zero) / static_cast<double>(gradient.count);
    }
    if (item.ratio_is_exact || std::isnan(item.update_ratio)) return {};
    return {item.update_ratio, reaches_.try_emplace(item.name, 1).first->second};
  }

 private:
  std::map<std::string, double> reaches_;
};

/// Whether `why` would give status 2 for what the recording missed, were there nothing else to say.
bool saw_too_little(Verdict verdict) {
  verdict.faults.clear();
  verdict.hits.clear();
  verdict.rules.clear();
  return verdict.exit_status() == 2;
}

/// In a trace, whether a NaN or Inf is an error depends on where it went.
void add_verdict(const Verdict& verdict, HitList& hits) {
  for (const Entry& fault : verdict.faults) {
    const Finding& finding = fault.finding;
    const Hop& birth = finding.birth();
    const Site site = birth.place.site != nullptr ? *birth.place.site : Site{};
    const Name* op = known_as(birth.op, birth.place);
    hits.add({.rule = finding.harm.kind == kind_nan ? "nan" : "inf",
              .severity =
                  finding.harm.result == Result::parameter ? Severity::critical : Severity::error,
              .tensor = op_output_name(text_of(birth.place.module), text_of(op), 0),
              .op = std::string(text_of(op)),
              .file = std::string(text_of(site.file)),
              .line = site.line,
              .step = birth.step,
              .rank = fault.rank,
              .time = finding.time,
              .actual = {{birth.kind == kind_nan       ? "nan"
                          : birth.kind == kind_pos_inf ? "pos_inf"
                                                       : "neg_inf",
                          static_cast<double>(birth.bad)}},
              .message = diagnose(finding.cause, birth).cause});
  }
}

/// Adds what only the running program could find.
void add_live_hits(const Trace& trace, HitList& hits) {
  for (const auto& stream : trace.streams) {
    Echoes echoes;
    for (const Hit& hit : stream->hits) {
      const bool is_about_values =
          std::ranges::contains(builtin_rules(), hit.rule, &BuiltinRule::name);
      if (hit.error == 0 && !is_about_values && !echoes.is_echo(hit)) hits.add(hit);
    }
  }
}

}  // namespace

int CheckResult::exit_status() const {
  if (std::ranges::any_of(hits.hits(), is_finding)) return 1;
  const bool saw_nothing = tensors == 0 || std::ranges::any_of(rules, [](const RuleStatus& rule) {
                             return rule.checks == 0;
                           });
  const bool is_undecided = std::ranges::any_of(unchecked.hits(), [](const Hit& hit) {
    return (hit.error & (all_nan | no_values | too_large_to_keep)) != 0;
  });
  return saw_nothing || saw_too_little || is_undecided ? 2 : 0;
}

void CheckResult::append(const CheckResult& next) {
  hits.append(next.hits);
  unchecked.append(next.unchecked);
  for (std::size_t i = 0; i < next.rules.size(); ++i)
    i < rules.size() ? rules[i].add(next.rules[i]) : rules.push_back(next.rules[i]);
  casts.insert(casts.end(), next.casts.begin(), next.casts.end());
  skipped.insert(skipped.end(), next.skipped.begin(), next.skipped.end());
  for (const std::string& gap : next.gaps) {
    if (!std::ranges::contains(gaps, gap)) gaps.push_back(gap);
  }
  tensors += next.tensors;
  saw_too_little |= next.saw_too_little;
}

void check_item(Watcher& watcher, Item& item, std::vector<Hit>& hits, SampledUpdate update) {
  std::optional<Tensor> values;
  if (item.values != nullptr && watcher.needs_values(item.name)) values = item.values->load();
  watcher.check({item.name, item.dtype, item.shape, item.summarize(),
                 values ? &values->view() : nullptr, item.role, item.step, item.op, item.file,
                 item.line, item.ratio_is_exact ? item.update_ratio : Summary::none},
                hits, update);
}

CheckResult check(const Source& source, const std::vector<Rule>& rules) {
  CheckResult result;
  if (const auto trace = source.trace()) {
    const Verdict verdict = make_verdict(trace);
    result.saw_too_little = saw_too_little(verdict);
    if (rules.empty()) {
      add_verdict(verdict, result.hits);
      add_live_hits(*trace, result.hits);
      for (const Hit& hit : find_drift(*trace)) result.hits.add(hit);
    }
  }
  result.append(check_items(source, rules));
  return result;
}

CheckResult check_items(const Source& source, const std::vector<Rule>& rules) {
  CheckResult result;
  const auto trace = source.trace();
  // Each rank, and each restart of it, has its own previous step.
  std::map<std::pair<std::int64_t, std::int64_t>, Watcher> watchers;
  std::vector<Hit> hits;
  std::uint64_t unjudged = 0;
  HalfOverflows half_overflows;
  SampledUpdates updates;
  bool used_samples = false;
  Echoes echoes;
  std::vector<std::uint64_t> echoes_of_rule(rules.size() + 1);
  const auto visit = [&](Item& item) {
    if (!item.skipped.empty()) return void(result.skipped.emplace_back(item.name, item.skipped));
    if (!item.known.health) return void(++unjudged);
    ++result.tensors;
    const SampledUpdate update = rules.empty() ? SampledUpdate{} : updates.of(item);
    const auto [entry, added] = watchers.try_emplace(
        {item.rank, item.attempt}, Watcher::Options{.builtin_rules = rules.empty()});
    Watcher& watcher = entry->second;
    for (std::size_t i = 0; added && i < rules.size(); ++i) watcher.add(rules[i]);
    if (rules.empty() ? item.is_intermediate && trace != nullptr : !watcher.matches(item.name))
      return;

    hits.clear();
    check_item(watcher, item, hits, update);
    const bool is_sampled = !std::isnan(update.ratio) && item.values == nullptr &&
                            watcher.needs_previous_values(item.name);
    used_samples |= is_sampled;
    for (Hit& hit : hits) {
      if (trace != nullptr && echoes.is_echo(hit.rule, item)) {
        echoes_of_rule.at(hit.rule_id) += hit.error == 0 ? 1 : 0;
        continue;
      }
      // The verdict has already spoken of the activations of a trace.
      const bool is_judged = trace != nullptr && hit.rule_id == 0 && !item.op.empty();
      if (is_judged) hit.severity = std::min(hit.severity, Severity::warning);
      if (!item.known.kinds && std::ranges::contains(hit.actual, "nan", &Measurement::statistic)) {
        hit.actual.clear();
        hit.message = "NaN or Inf: the dump does not say which, or how many";
      }
      if (hit.error == no_values && is_sampled)
        hit.message = "the trace's sample of it does not settle this: give the rule to `run`";
      hit.rank = item.rank;
      // The list is bounded, and a first step's hits must not crowd out the ones that matter.
      if (hit.error != 0 && hit.error != no_previous_step) hit.severity = Severity::warning;
      (hit.error != 0 ? result.unchecked : result.hits).add(hit);
    }
    if (!rules.empty()) return;
    if (trace != nullptr && item.role == Role::activation)
      return half_overflows.add(item, result.casts);
    if (item.values != nullptr) add_cast_risks(item, *item.summary, result.casts);
  };
  result.gaps = for_each_summarized(source, visit, [&](const Item& item) {
    return rules.empty() ||
           std::ranges::any_of(rules, [&](const Rule& rule) { return rule.matches(item.name); });
  });
  if (unjudged > 0)
    result.gaps.push_back(std::to_string(unjudged) +
                          " tensors whose values the dump did not summarise");
  if (used_samples)
    result.gaps.emplace_back("the exact updates of large weights, which were judged by a sample");
  for (const Rule& rule : rules) result.rules.push_back({.text = rule.text()});
  for (const auto& [rank, watcher] : watchers) {
    for (const RuleStatus& status : watcher.statuses()) result.rules.at(status.id - 1).add(status);
  }
  for (std::size_t i = 0; i < rules.size(); ++i) result.rules[i].hits -= echoes_of_rule[i + 1];
  return result;
}

}  // namespace tensorblame
