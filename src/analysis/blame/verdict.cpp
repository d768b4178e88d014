#include "analysis/blame/verdict.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "analysis/blame/senders.h"

namespace tensorblame {
namespace {

using SiteKey = std::pair<std::string_view, std::uint32_t>;

SiteKey key_of(const Site* site) {
  return site != nullptr ? SiteKey(text_of(site->file), site->line) : SiteKey();
}

auto key_of(const Finding& finding) {
  // Where such a value was first noticed says nothing of where it was born.
  const Place place = text_of(finding.birth().op) == skipped_step ? Place{} : finding.birth().place;
  return std::tuple(text_of(finding.birth().op), text_of(place.node), key_of(place.site),
                    key_of(place.detail), family_of(finding.cause));
}

/// Ranks share no clock, but run the same ops in the same order.
auto logical_time(const Entry& entry) {
  const Hop& birth = entry.finding.birth();
  const bool is_rank = entry.stream != nullptr && !entry.stream->groups.empty();
  return std::tuple(is_rank ? entry.stream->attempt : 0, birth.step,
                    is_rank ? static_cast<std::int64_t>(birth.op_index) : entry.finding.time,
                    entry.rank, entry.has_crossed, entry.finding.harm.step,
                    entry.finding.path.size());
}

/// Workers and ranks run the same lines. Keeps the earliest entry of each, with the total count.
std::vector<Entry> earliest_of_each(std::vector<Entry> entries) {
  std::ranges::stable_sort(entries, {}, logical_time);
  std::vector<Entry> distinct;
  std::map<decltype(key_of(Finding{})), std::size_t> seen;
  for (Entry& entry : entries) {
    // The ranks that it spread to count its arrivals, and not its births.
    if (entry.has_crossed)
      std::tie(entry.finding.times, entry.finding.last_step) =
          std::pair(0, entry.finding.birth().step);
    const auto [found, added] = seen.try_emplace(key_of(entry.finding), distinct.size());
    if (added) {
      distinct.push_back(std::move(entry));
      continue;
    }
    Entry& first = distinct[found->second];
    first.finding.times += entry.finding.times;
    first.finding.last_step = std::max(first.finding.last_step, entry.finding.last_step);
    first.ranks.merge(entry.ranks);
    first.spread.merge(entry.spread);
  }
  for (Entry& entry : distinct) {
    entry.finding.times = std::max<std::int64_t>(entry.finding.times, 1);
    std::erase_if(entry.spread, [&](std::int64_t rank) { return entry.ranks.contains(rank); });
  }
  return distinct;
}

void add_findings(Verdict& verdict, const Stream& stream, const Senders& senders) {
  for (const auto& [id, finding] : stream.findings) {
    if (finding.outcome == Outcome::sent || finding.outcome == Outcome::consequence) continue;
    Entry entry{.finding = finding, .has_steps = stream.progress.has_steps};
    entry.move_to(stream);
    if (finding.outcome != Outcome::harmless) senders.follow(entry);
    if (entry.rank >= 0 && text_of(entry.finding.birth().op) != skipped_step)
      entry.ranks = {entry.rank};
    if (stream.start.rank >= 0) entry.spread = {stream.start.rank};
    Outcome& outcome = entry.finding.outcome;
    if (outcome == Outcome::fault_if_failed)
      outcome = verdict.failed ? Outcome::fault : Outcome::harmless;
    if (outcome == Outcome::fault) verdict.faults.push_back(entry);
    if (outcome == Outcome::harmless) verdict.harmless.push_back(entry);
  }
}

/// Pools kill their workers as a matter of course, so a death counts only for a rank or in a
/// failure.
bool has_died(const Stream& stream, const Verdict& verdict) {
  const Start& start = stream.start;
  return !start.launcher && !start.is_fork && !stream.running && !stream.end &&
         (!stream.groups.empty() || verdict.failed);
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
    verdict.incomplete |= gap.missed == Missed::work;
    if (gap.missed == Missed::op) verdict.ops_missed += static_cast<std::uint64_t>(gap.times);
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
  const bool has_idle_rule = std::ranges::contains(rules, 0U, &RuleStatus::checks);
  return ops == 0 || incomplete || has_idle_rule ? 2 : 0;
}

void Entry::move_to(const Stream& birthplace) {
  stream = &birthplace;
  std::tie(pid, rank, directory) =
      std::tie(stream->start.pid, stream->start.rank, stream->start.directory);
  const auto kept = stream->evidence.find(finding.birth().op_index);
  evidence = kept != stream->evidence.end() ? &kept->second : nullptr;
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
  // Of a node's launches, only the latest says how the run ended.
  std::map<std::string_view, const Stream*> latest;
  for (const auto& stream : verdict.trace->streams) {
    if (!stream->start.launcher) continue;
    verdict.running |= stream->running;
    verdict.failed |= stream->end && stream->end->exit_status != 0;
    latest[stream->start.host] = stream.get();
  }
  for (const auto& [host, launcher] : latest) {
    verdict.died |= !launcher->running && !launcher->end;
    if (launcher->end) verdict.signal = std::max(verdict.signal, launcher->end->signal);
  }
  const Senders senders(*verdict.trace);
  for (const auto& stream : verdict.trace->streams) {
    verdict.ops += stream->ops;
    verdict.ops_dropped += stream->ops_dropped;
    if (has_died(*stream, verdict)) verdict.dead.push_back(stream.get());
    add_findings(verdict, *stream, senders);
    add_gaps(verdict, *stream);
    add_hits(verdict, *stream);
  }
  for (const std::string& notice : verdict.trace->notices) {
    verdict.incomplete = true;
    verdict.unobserved.push_back({notice});
  }
  verdict.incomplete |= verdict.ops_missed > verdict.ops;
  order_findings(verdict);
  return verdict;
}

}  // namespace tensorblame
