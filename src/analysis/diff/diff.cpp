#include "analysis/diff/diff.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analysis/diff/bounds.h"
#include "analysis/diff/culprit.h"
#include "analysis/diff/doubts.h"
#include "analysis/diff/explain.h"
#include "analysis/diff/lists.h"

namespace tensorblame {
namespace {

/// For `--exact` and bounds, which take the place of the inquiry's own judgement.
void rejudge_tie(Inquiry& inquiry, const Tie& tie, Pair& pair, const DiffOptions& options,
                 bool by_bounds, bool may_be_first) {
  if (!pair.difference) {
    if (by_bounds || pair.method == Method::statistics)
      throw Error(fmt::format("{} has no values on one side: record with `--level values`",
                              pair.candidate.name));
    // The estimate takes any two masks to agree.
    const bool has_same_mask =
        std::min(mildest_mask, inquiry.reference.summary(tie.reference).min) ==
        std::min(mildest_mask, inquiry.candidate.summary(tie.candidate).min);
    pair.status = pair.rel_error == 0 && has_same_mask && pair.reference.type == pair.candidate.type
                      ? Status::identical
                      : Status::diverged;
    pair.explanation = pair.status == Status::diverged ? "the sketches differ" : "";
    return;
  }
  const Tensor expected = tie.alignment.of_reference(inquiry.reference.values(tie.reference));
  const Tensor got = tie.alignment.of_candidate(inquiry.candidate.values(tie.candidate));
  pair.explanation.clear();
  rejudge(pair, expected, got, options, by_bounds);
  if (pair.status == Status::diverged && pair.explanation.empty() &&
      (may_be_first || tie.judgement.expected))
    pair.explanation = explain(expected, got);
}

void list_unpaired(const Inquiry& inquiry, Diff& diff) {
  const auto is_listed = [](const Graph& graph, NodeId id) {
    return !graph[id].is_ignored && graph[id].is_float() &&
           !(graph.has_edges() &&
             (graph[id].is_weight || (graph[id].is_leaf && graph[id].item.id != 0)));
  };
  for (NodeId id = 0; id < inquiry.candidate.size(); ++id) {
    if (inquiry.ties.of(id) == nullptr && inquiry.is_compared(id) &&
        is_listed(inquiry.candidate, id))
      diff.unpaired.push_back({.side = side_of(inquiry.candidate[id].item),
                               .is_covered = inquiry.covered_in_candidate[id]});
  }
  for (NodeId id = 0; id < inquiry.reference.size(); ++id) {
    if (inquiry.ties.to(id).empty() && is_listed(inquiry.reference, id))
      diff.unpaired.push_back({.side = side_of(inquiry.reference[id].item),
                               .in_reference = true,
                               .is_covered = inquiry.covered_in_reference[id]});
  }
}

void note_last_tensors(const Graph& reference, const Graph& candidate, const Results& results,
                       Diff& diff) {
  for (const bool in_reference : {false, true}) {
    const Graph& graph = in_reference ? reference : candidate;
    const Tails& tails = in_reference ? results.reference_tails() : results.candidate_tails();
    for (NodeId id = graph.size(); id-- > 0;) {
      if (!tails.computes(id) ||
          (!in_reference && diff.steps_left_out.contains(graph[id].item.step)))
        continue;
      if (tails[id].is_open)
        diff.notes.push_back(fmt::format("the {} ends in {}, which comes after the last pair",
                                         in_reference ? "reference" : "candidate",
                                         graph[id].item.name));
      break;
    }
  }
}

/// That no pair has diverged is not yet a pass: the fault may lie where there is no pair.
void look_past_pairs(Graph& reference, Graph& candidate, const DiffOptions& options, Diff& diff) {
  Results results(reference, candidate, diff);
  // Where either was cut short, a last op is only the last that happened to be recorded.
  const bool has_last_ops = reference.has_edges() && !diff.by_bounds &&
                            !reference.losses().is_cut_short() &&
                            !candidate.losses().is_cut_short();
  if (has_last_ops) diff.first = results.spoiling_op();
  if (diff.first) {
    diff.verdict = Status::diverged;
    return;
  }
  add_doubts(reference, candidate, results, options, diff);
  if (!diff.doubts.empty()) {
    diff.verdict = Status::inconclusive;
  } else if (reference.has_edges() || candidate.has_edges()) {
    note_last_tensors(reference, candidate, results, diff);
  }
}

void add_notes(const Inquiry& inquiry, const DiffOptions& options, Diff& diff) {
  if (const auto& steps = inquiry.tokens.foreign_steps; !steps.empty() && !diff.pairs.empty()) {
    diff.notes.push_back(steps.size() == 1
                             ? fmt::format("step {} of the candidate ran on inputs that the "
                                           "reference did not, and was left out",
                                           *steps.begin())
                             : fmt::format("{} steps of the candidate, from step {}, ran on inputs "
                                           "that the reference did not, and were left out",
                                           steps.size(), *steps.begin()));
  }
  if (inquiry.stopped_at)
    diff.notes.push_back(fmt::format("after several divergences, the search stopped at {}",
                                     inquiry.candidate[*inquiry.stopped_at].item.name));
  const auto used = [&](Method method) {
    return std::ranges::count(diff.pairs, method, &Pair::method);
  };
  if (const auto& failures = inquiry.judge.replay_failures();
      used(Method::growth) > 0 && !failures.empty()) {
    const auto commonest =
        std::ranges::max_element(failures, {}, [](const auto& entry) { return entry.second; });
    diff.notes.push_back(fmt::format(
        "{} pairs could not be replayed, and were judged by the growth of their error: {}",
        used(Method::growth), commonest->first));
  }
  if (used(Method::statistics) > 0)
    diff.notes.push_back(
        fmt::format("{} pairs have only statistics, which miss values in the wrong places: record "
                    "with `--level sketch` or `--level values`",
                    used(Method::statistics)));
  if (diff.first && !inquiry.candidate.has_edges() && options.precision.empty() &&
      diff.first->own_error < 0.1)
    diff.notes.emplace_back(
        "the candidate does not say how it rounds: if it computes in less than float32, give "
        "`--precision`");
}

Diff diff_graphs(Graph& reference, Graph& candidate, Partners partners, const DiffOptions& options,
                 bool by_bounds) {
  Inquiry inquiry(reference, candidate, std::move(partners), options);
  inquiry.run();
  Diff diff;
  const bool rejudges = by_bounds || options.exact;
  for (NodeId id = 0; id < candidate.size(); ++id) {
    const Tie* tie = inquiry.ties.of(id);
    if (tie == nullptr) continue;
    Pair& pair = diff.pairs.emplace_back(pair_of(reference, candidate, *tie));
    if (rejudges) {
      rejudge_tie(inquiry, *tie, pair, options, by_bounds, !diff.first);
      if (pair.status == Status::diverged && !diff.first) diff.first = pair;
    } else if (!tie->judgement.passes) {
      pair.explanation = explanation_of(inquiry, *tie);
    }
  }
  if (!diff.first) name_culprit(inquiry, diff);
  if (rejudges && diff.first && diff.first->method != Method::bits &&
      diff.first->method != Method::bounds && diff.first->method != Method::sketch &&
      std::ranges::any_of(diff.pairs, [&](const Pair& pair) {
        return pair.candidate.name == diff.first->candidate.name;
      }))
    diff.first.reset();
  diff.steps_left_out = inquiry.tokens.foreign_steps;
  list_unpaired(inquiry, diff);
  add_notes(inquiry, options, diff);
  return diff;
}

[[noreturn]] void reject_unpaired(const Graph& reference, const Graph& candidate) {
  for (const Graph* graph : {&candidate, &reference}) {
    if (graph->losses().is_cut_short())
      throw Error(fmt::format("no tensor could be paired, and the {} {}",
                              graph == &candidate ? "candidate" : "reference",
                              graph->losses().interruption));
  }
  if (reference.size() == 0 || candidate.size() == 0)
    throw Error(
        fmt::format("the {} holds no tensor", reference.size() == 0 ? "reference" : "candidate"));
  if (!reference.has_values() || !candidate.has_values()) {
    throw Error(
        fmt::format("no tensor could be paired: two different programs are paired by value, and "
                    "the {} has none. Record it with `--level values`",
                    reference.has_values() ? "candidate" : "reference"));
  }
  throw Error(
      "no tensor could be paired by name, data flow or value: are these one model on one input? "
      "`--map` names pairs");
}

}  // namespace

std::string_view name(Status status) {
  constexpr std::array<std::string_view, 4> names{"identical", "noise", "inconclusive", "diverged"};
  return names.at(static_cast<std::size_t>(status));
}

std::string_view name(Method method) {
  constexpr std::array<std::string_view, 7> names{"bits",   "bounds", "rounding",  "replay",
                                                  "growth", "sketch", "statistics"};
  return names.at(static_cast<std::size_t>(method));
}

std::string_view name(Doubt::Kind kind) {
  constexpr std::array<std::string_view, 6> names{"cut_short", "unrecorded",       "unread_tensors",
                                                  "few_pairs", "unchecked_result", "loose_limit"};
  return names.at(static_cast<std::size_t>(kind));
}

Side side_of(const Item& item) {
  return {item.name,  item.op,   item.module, std::string(item.type_name()),
          item.shape, item.step, item.start,  {item.file, item.line},
          item.inner};
}

std::optional<Sensitivity> sensitivity_of(const Diff& diff) {
  std::vector<const Pair*> judged;
  for (const Pair& pair : diff.pairs) {
    if (pair.status != Status::diverged && pair.limit > 0 && std::isfinite(pair.limit))
      judged.push_back(&pair);
  }
  if (judged.empty() || diff.by_bounds || std::ranges::all_of(diff.pairs, [](const Pair& pair) {
        return pair.status == Status::identical;
      }))
    return std::nullopt;
  std::ranges::stable_sort(judged, {}, &Pair::limit);
  return Sensitivity{judged[judged.size() / 2]->limit, judged.back()};
}

Diff diff(const Source& reference_source, const Source& candidate_source,
          const DiffOptions& options, bool suggests) {
  Precision::named(options.precision);
  if (!(options.bounds.max_abs.value_or(0) >= 0 && options.bounds.mean_abs.value_or(0) >= 0))
    throw Error("a bound must be a number from 0 up, or inf");
  Graph reference(reference_source);
  Graph candidate(candidate_source);
  if (reference.size() == 0 || candidate.size() == 0) reject_unpaired(reference, candidate);
  Partners partners = find_partners(reference, candidate, options);

  const bool has_ops = reference.has_edges() || candidate.has_edges();
  const bool are_dumps = !has_ops && !(reference.is_checkpoint() && candidate.is_checkpoint());
  const bool is_given_bounds =
      options.bounds.max_abs || options.bounds.mean_abs || options.tolerances;
  if (options.exact && is_given_bounds) throw Error("an exact comparison takes no bounds");
  // A dump does not say how it was computed, so it has the format's customary bounds.
  const bool by_bounds =
      is_given_bounds || (are_dumps && options.precision.empty() && !options.exact);
  Diff result = has_ops || (are_dumps && !by_bounds && !options.exact)
                    ? diff_graphs(reference, candidate, std::move(partners), options, by_bounds)
                    : diff_lists(reference, candidate, partners, options, by_bounds);
  result.by_bounds = by_bounds;
  if (options.tolerances) apply_contract(*options.tolerances, result);
  const bool lacks_tensor = std::ranges::any_of(result.unpaired, &Unpaired::fails);
  if (result.pairs.empty() && !result.first && !lacks_tensor) reject_unpaired(reference, candidate);

  for (const Pair& pair : result.pairs) {
    if (pair.status == Status::diverged && !result.first) result.first = pair;
    result.verdict = std::max(result.verdict, pair.status);
    if (suggests && pair.difference && pair.difference->mismatched == 0)
      result.suggested.emplace_back(
          pair.reference.name,
          suggest_bounds(reference.values(pair.reference_node), *pair.difference));
  }
  if (result.first || lacks_tensor) result.verdict = Status::diverged;
  if (result.verdict != Status::diverged) look_past_pairs(reference, candidate, options, result);
  for (const std::string& gap : reference.gaps())
    result.unobserved.push_back("in the reference, " + gap);
  for (const std::string& gap : candidate.gaps())
    result.unobserved.push_back("in the candidate, " + gap);
  return result;
}

}  // namespace tensorblame
