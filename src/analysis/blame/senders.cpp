#include "analysis/blame/senders.h"

#include <algorithm>

namespace tensorblame {
namespace {

/// Masks that are mishandled into other masks could go round in a ring, in a damaged trace.
constexpr int most_crossings = 8;

template <class Map>
std::span<const typename Map::mapped_type::value_type> listed(const Map& map,
                                                              const typename Map::key_type& key) {
  const auto found = map.find(key);
  if (found == map.end()) return {};
  return found->second;
}

bool could_carry(const Handoff& handoff, const Hop& arrival) {
  const Transfer& sent = *handoff.transfer;
  const Transfer& got = *arrival.transfer;
  // A sum of two infinities can be NaN.
  const bool kind_fits = handoff.kind == arrival.kind || (got.reduces && arrival.kind == kind_nan);
  return kind_fits && sent.lane == got.lane && sent.slot == got.slot &&
         (got.from == Transfer::anyone || got.from == sent.from) &&
         (sent.to == Transfer::anyone || (sent.to <= got.to && got.to <= handoff.last_to));
}

/// Sequences count anew after a restart. A rank may have missed an attempt, and launchers on
/// different nodes count restarts differently, so neither number is enough by itself.
auto closeness(const Stream& a, const Stream& b) {
  return std::pair(a.start.job == b.start.job, a.attempts == b.attempts
                                                   ? a.attempt == b.attempt
                                                   : a.start.restart == b.start.restart);
}

void blame_instead(Entry& entry, const Stream& sender, const Finding& sent,
                   std::vector<Hop> before) {
  Finding& finding = entry.finding;
  finding.path.insert(finding.path.begin(), before.begin(), before.end());
  finding.cause = sent.cause;
  finding.mask = sent.mask;
  finding.time = sent.time;
  finding.fingerprint = sent.fingerprint;
  finding.site_text = sent.site_text;
  finding.detail_text = sent.detail_text;
  entry.move_to(sender);
}

void mark_rank(std::vector<Hop>& path, std::int64_t rank) {
  for (Hop& hop : path) hop.rank = hop.rank < 0 ? rank : hop.rank;
}

}  // namespace

Senders::Senders(const Trace& trace) : has_lost_records_(!trace.notices.empty()) {
  for (const auto& stream : trace.streams) {
    has_lost_records_ |= stream->damaged_blocks > 0;
    for (const auto& [group, membership] : stream->groups) members_[group].insert(membership.rank);
    for (const Handoff& handoff : stream->handoffs) {
      if (!stream->findings.contains(handoff.finding)) continue;
      const auto& transfer = handoff.transfer;
      Sends& sends = !transfer             ? batches_[handoff.fingerprint]
                     : handoff.is_standing ? standing_[transfer->group]
                     : transfer->lane == 0 ? collectives_[{transfer->group, transfer->sequence}]
                                           : messages_[{transfer->group, transfer->to}];
      sends.push_back({stream.get(), &handoff});
    }
  }
}

Senders::Sent Senders::from_rank(const Entry& entry) const {
  const Hop& arrival = entry.finding.birth();
  const Transfer& got = *arrival.transfer;
  Sent best;
  const auto rating = [&](const Sent& sent) {
    const Handoff& handoff = *sent.handoff;
    const Finding& finding = sent.finding();
    const bool is_passed_on = finding.birth().transfer.has_value();
    return std::tuple(closeness(*sent.stream, *entry.stream), !handoff.is_standing,
                      handoff.fingerprint == entry.finding.fingerprint && !got.reduces,
                      handoff.transfer->sequence == got.sequence, handoff.kind == arrival.kind,
                      !handoff.is_expected, std::min(finding.cause, Cause::unseen), is_passed_on,
                      -finding.birth().step);
  };
  const auto consider = [&](std::span<const Sent> sends) {
    for (const Sent& sent : sends) {
      const Handoff& handoff = *sent.handoff;
      // A message from a source that the program never asked for upsets the numbers after it.
      const bool is_in_turn = handoff.is_standing
                                  ? handoff.transfer->sequence <= got.sequence
                                  : handoff.fingerprint == entry.finding.fingerprint ||
                                        (handoff.transfer->sequence == got.sequence &&
                                         (got.lane == 0 || got.from != Transfer::anyone));
      if (!is_in_turn || !could_carry(handoff, arrival)) continue;
      if (best.stream == nullptr || rating(sent) > rating(best)) best = sent;
    }
  };
  consider(got.lane == 0 ? listed(collectives_, {got.group, got.sequence})
                         : listed(messages_, {got.group, got.to}));
  if (best.stream == nullptr) consider(listed(standing_, got.group));
  return best;
}

Senders::Sent Senders::from_worker(const Finding& finding) const {
  Sent latest;
  for (const Sent& sent : listed(batches_, finding.fingerprint)) {
    if (latest.stream == nullptr ||
        (sent.handoff->time > latest.handoff->time && sent.handoff->time <= finding.time))
      latest = sent;
  }
  return latest;
}

bool Senders::has_all_senders(const Entry& entry) const {
  const Transfer& got = *entry.finding.birth().transfer;
  const auto own = entry.stream->groups.find(got.group);
  if (has_lost_records_ || own == entry.stream->groups.end()) return false;
  const std::set<std::int64_t>& members = members_.at(got.group);
  return got.from != Transfer::anyone ? members.contains(got.from)
                                      : std::ssize(members) == own->second.size;
}

bool Senders::follow_birth(Entry& entry) const {
  Finding& finding = entry.finding;
  bool is_expected = false;
  for (std::set<const Finding*> visited; finding.birth().transfer;) {
    entry.has_crossed = true;
    const Sent sent = from_rank(entry);
    if (sent.stream == nullptr || !visited.insert(&sent.finding()).second) {
      Hop& birth = finding.path.front();
      entry.is_untraced = !has_all_senders(entry);
      if (!entry.is_untraced && birth.transfer->reduces) {  // Every rank sent finite values.
        finding.cause = Cause::overflow;
        birth.transfer.reset();
      }
      return is_expected;
    }
    is_expected |= sent.handoff->is_expected;
    std::vector<Hop> before = sent.finding().path;
    mark_rank(finding.path, entry.rank);
    mark_rank(before, sent.stream->start.rank);
    blame_instead(entry, *sent.stream, sent.finding(), std::move(before));
  }
  if (const Sent sent = finding.cause == Cause::outside ? from_worker(finding) : Sent();
      sent.stream != nullptr) {
    // A data loader's worker has no steps of its own: the batch belongs to the step that took it.
    const std::int64_t step = finding.path.size() > 1 ? finding.path[1].step : finding.harm.step;
    finding.path.front().step = step;
    std::vector<Hop> before = sent.finding().path;
    for (Hop& hop : before) {
      hop.step = step;
      if (hop.place.site == nullptr) hop.place.site = finding.birth().place.site;
    }
    blame_instead(entry, *sent.stream, sent.finding(), std::move(before));
  }
  return is_expected;
}

void Senders::follow(Entry& entry) const {
  Finding& finding = entry.finding;
  const bool is_expected = follow_birth(entry);
  // What arrived was taken for a mask. If it was an accident, the accident is to blame.
  for (int crossings = 0; finding.mask && finding.mask->transfer && crossings < most_crossings;
       ++crossings) {
    Entry source = entry;
    source.finding = {.cause = Cause::deliberate, .path = {*finding.mask}};
    follow_birth(source);
    entry.has_crossed = true;
    if (source.finding.cause <= Cause::unwritten) {
      finding.mask = source.finding.birth();
      break;
    }
    mark_rank(finding.path, entry.rank);
    blame_instead(entry, *source.stream, source.finding, source.finding.path);
  }

  const Harm& harm = finding.harm;
  const bool leaves = harm.result == Result::host || harm.result == Result::file;
  const bool trains = harm.result == Result::loss || harm.result == Result::gradient;
  const bool is_mask = finding.cause == Cause::deliberate && harm.kind != kind_nan;
  if (entry.has_crossed && ((is_expected && leaves) || (is_mask && !trains))) {
    finding.outcome = Outcome::harmless;
  } else if (finding.outcome == Outcome::fault_if_traced) {
    const bool is_accident = finding.cause > Cause::outside || entry.is_untraced;
    finding.outcome = is_accident ? Outcome::fault : Outcome::harmless;
  }
  if (asks_to_be_ignored(finding.site_text)) finding.outcome = Outcome::consequence;
}

}  // namespace tensorblame
