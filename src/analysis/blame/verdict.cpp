#include "analysis/blame/verdict.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

namespace tensorblame {
namespace {

using SiteKey = std::pair<std::string_view, std::uint32_t>;

SiteKey key_of(const Site* site) {
  return site != nullptr ? SiteKey(text_of(site->file), site->line) : SiteKey();
}

auto key_of(const Finding& finding) {
  const Place& place = finding.birth().place;
  return std::tuple(text_of(finding.birth().op), text_of(place.node), key_of(place.site),
                    key_of(place.detail), family_of(finding.cause));
}

/// Workers and ranks run the same lines. Keeps the earliest entry of each, with the total count.
std::vector<Entry> earliest_of_each(std::vector<Entry> entries) {
  std::ranges::stable_sort(entries, {}, [](const Entry& entry) {
    return std::pair(entry.finding.birth().step, entry.finding.time);
  });
  std::vector<Entry> distinct;
  std::map<decltype(key_of(Finding{})), std::size_t> seen;
  for (Entry& entry : entries) {
    const auto [found, added] = seen.try_emplace(key_of(entry.finding), distinct.size());
    if (added) {
      distinct.push_back(std::move(entry));
    } else {
      Finding& first = distinct[found->second].finding;
      first.times += entry.finding.times;
      first.last_step = std::max(first.last_step, entry.finding.last_step);
    }
  }
  return distinct;
}

void add_hits(Verdict& verdict, const Stream& stream) {
  std::ranges::copy_if(stream.hits, std::back_inserter(verdict.hits), is_finding);
  for (const auto& [id, rule] : stream.rules) {
    const auto same = std::ranges::find(verdict.rules, id, &RuleStatus::id);
    same == verdict.rules.end() ? verdict.rules.push_back(rule) : same->add(rule);
  }
}

void add_gaps(Verdict& verdict, const Stream& stream) {
  for (const auto& [id, gap] : stream.gaps) {
    const Unobserved entry{std::string(text_of(gap.what)), gap.site, gap.times,
                           stream.start.directory};
    const auto same = std::ranges::find(verdict.unobserved, entry.what, &Unobserved::what);
    if (same == verdict.unobserved.end()) {
      verdict.unobserved.push_back(entry);
    } else {
      same->times += entry.times;
    }
  }
  if (stream.damaged_blocks > 0) {
    verdict.incomplete = true;
    verdict.unobserved.push_back({fmt::format("what was in {} damaged blocks of the journal in {}",
                                              stream.damaged_blocks, stream.folder.string())});
  }
}

}  // namespace

int Verdict::exit_status() const {
  if (!faults.empty() || !hits.empty()) return 1;
  const bool has_idle_rule = std::ranges::count(rules, 0U, &RuleStatus::checks) > 0;
  return ops == 0 || incomplete || has_idle_rule ? 2 : 0;
}

void trace_to_sender(Entry& entry, const Trace& trace) {
  Finding& finding = entry.finding;
  const Stream* sender = nullptr;
  const Handoff* latest = nullptr;
  for (const auto& stream : trace.streams) {
    for (const Handoff& handoff : stream->handoffs) {
      if (finding.cause != Cause::outside || handoff.fingerprint != finding.fingerprint) continue;
      if (!stream->findings.contains(handoff.finding)) continue;
      if (latest == nullptr || (handoff.time > latest->time && handoff.time <= finding.time)) {
        std::tie(sender, latest) = std::pair(stream.get(), &handoff);
      }
    }
  }
  if (sender != nullptr) {
    const Finding& sent = sender->findings.at(latest->finding);
    std::vector<Hop> path = sent.path;
    // A data loader's worker has no steps of its own: the batch belongs to the step that took it.
    const std::int64_t step = finding.path.size() > 1 ? finding.path[1].step : finding.harm.step;
    finding.path.front().step = step;
    for (Hop& hop : path) {
      hop.step = step;
      if (hop.place.site == nullptr) hop.place.site = finding.birth().place.site;
    }
    path.insert(path.end(), finding.path.begin(), finding.path.end());
    finding.path = std::move(path);
    finding.cause = sent.cause;
    finding.mask = sent.mask;
    finding.site_text = sent.site_text;
    finding.detail_text = sent.detail_text;
    entry.pid = sender->start.pid;
    entry.rank = sender->start.rank;
  }
  if (finding.outcome == Outcome::fault_if_traced) {
    finding.outcome = finding.cause > Cause::outside ? Outcome::fault : Outcome::harmless;
  }
}

void order_findings(Verdict& verdict) {
  verdict.faults = earliest_of_each(std::move(verdict.faults));
  verdict.harmless = earliest_of_each(std::move(verdict.harmless));
  std::erase_if(verdict.harmless, [&](const Entry& entry) {
    return std::ranges::any_of(verdict.faults, [&](const Entry& fault) {
      return key_of(fault.finding) == key_of(entry.finding);
    });
  });
}

Verdict make_verdict(std::shared_ptr<const Trace> trace) {
  Verdict verdict{std::move(trace)};
  const bool failed = std::ranges::any_of(verdict.trace->streams, [](const auto& stream) {
    return stream->start.launcher && stream->end && stream->end->exit_status != 0;
  });
  for (const auto& stream : verdict.trace->streams) {
    const Start& start = stream->start;
    verdict.ops += stream->count_ops();
    verdict.ops_dropped += stream->progress.ops_dropped;
    if (start.launcher) {
      verdict.running |= stream->running;
      verdict.died |= !stream->running && !stream->end;
      if (stream->end) verdict.signal = stream->end->signal;
    }
    for (const auto& [id, finding] : stream->findings) {
      Entry entry{finding, start.pid, start.rank, stream->progress.has_steps, start.directory};
      if (finding.outcome != Outcome::harmless) trace_to_sender(entry, *verdict.trace);
      if (finding.outcome == Outcome::fault_if_failed)
        entry.finding.outcome = failed ? Outcome::fault : Outcome::harmless;
      if (entry.finding.outcome == Outcome::fault) verdict.faults.push_back(entry);
      if (entry.finding.outcome == Outcome::harmless) verdict.harmless.push_back(entry);
    }
    add_gaps(verdict, *stream);
    add_hits(verdict, *stream);
  }
  for (const std::string& notice : verdict.trace->notices) {
    verdict.incomplete = true;
    verdict.unobserved.push_back({notice});
  }
  order_findings(verdict);
  return verdict;
}

}  // namespace tensorblame
