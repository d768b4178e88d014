#include "analysis/blame/casebook.h"

#include <algorithm>
#include <bit>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "source/symbols.h"
#include "tensor/words.h"

namespace tensorblame {

std::vector<std::string> source_lines(const Site* site, std::uint32_t first, std::uint32_t last) {
  std::vector<std::string> lines;
  if (site == nullptr) return lines;
  std::istringstream remembered(Symbols::instance().source_of(site->file));
  std::ifstream on_disk;
  if (std::error_code error; std::filesystem::is_regular_file(site->file->text, error))
    on_disk.open(site->file->text);
  std::istream& file = on_disk.is_open() ? static_cast<std::istream&>(on_disk) : remembered;
  std::string text;
  constexpr std::size_t longest = 300;
  for (std::uint32_t line = 1; line <= last && std::getline(file, text); ++line) {
    if (line >= first) lines.push_back(text.substr(0, std::min(text.find('\r'), longest)));
  }
  return lines;
}

std::string Casebook::source_text(const Site* site) const {
  if (lines_ == Lines::unread || site == nullptr) return {};
  const auto lines = source_lines(site, site->line, site->line);
  return lines.empty() ? "" : std::string(trim(lines.front()));
}

void Casebook::describe(Finding& finding, const Link& link) const {
  const Origin& origin = *link.origin;
  finding.cause = origin.cause;
  finding.path = path_of(link);
  finding.mask = origin.mask;
  finding.time = origin.time;
  finding.fingerprint = origin.fingerprint;
  finding.site_text = source_text(origin.birth.place.site);
  finding.detail_text = source_text(origin.birth.place.detail);
}

void Casebook::born(const Origin& origin) {
  Case& entry = case_of(origin);
  if (entry.finding.outcome == Outcome::harmless) count(entry, origin.birth.step);
}

void Casebook::absorbed(const Origin& origin, const Name* by) {
  Case& entry = case_of(origin);
  if (entry.finding.absorbed_by != nullptr) return;
  entry.finding.absorbed_by = by;
  publish(entry);
}

const Finding* Casebook::harmed(const Link& link, const Harm& harm, Outcome outcome) {
  const Hop& birth = link.origin->birth;
  Case& entry = case_of(*link.origin);
  Finding& finding = entry.finding;
  const bool is_news = finding.outcome == Outcome::harmless ||
                       (finding.outcome == Outcome::fault_if_traced && outcome == Outcome::fault);
  // An overflow is announced at its birth. Its path is known only if it then reaches a result.
  const bool completes = finding.harm.result == Result::absorbed &&
                         harm.result != Result::absorbed &&
                         finding.birth().op_index == birth.op_index;
  if (is_news) {
    finding.outcome = follows_from_a_fault(birth) ? Outcome::consequence : outcome;
    if (asks_to_be_ignored(source_text(birth.place.site))) finding.outcome = Outcome::consequence;
    finding.times = 1;
    finding.last_step = birth.step;
    entry.last_harmful_birth = birth.op_index;
  }
  if (is_news || completes) {
    describe(finding, link);
    finding.harm = harm;
    publish(entry);
  } else if (birth.op_index > entry.last_harmful_birth) {
    entry.last_harmful_birth = birth.op_index;
    count(entry, birth.step);
    // The next to arrive on this line may well have been born somewhere else.
    constexpr std::int64_t most_arrivals = 16;
    if (birth.transfer && finding.times <= most_arrivals &&
        finding.outcome != Outcome::consequence) {
      Finding other{.id = ++findings_, .outcome = outcome, .harm = harm, .times = 1};
      describe(other, link);
      publish_(other);
    }
  }
  return is_news && finding.outcome != Outcome::consequence ? &finding : nullptr;
}

std::optional<Handoff> Casebook::sent(const Link& link, Handoff handoff) {
  const Origin& origin = *link.origin;
  // Masks go out on every step for good, and so does NaN once it has spoilt the weights.
  const bool is_routine = origin.cause < Cause::outside || handoff.is_expected;
  const std::size_t most_paths = is_routine ? 1 : 64;
  constexpr std::uint64_t most_handoffs = 1024;
  Sender& sender = senders_[{key_of(origin), is_routine}];
  const Transfer way = handoff.transfer.value_or(Transfer{});
  const std::uint64_t count =
      ++sender.handoffs[{way.group, way.lane, way.slot, way.to, handoff.kind}];
  if (count > most_handoffs) return std::nullopt;
  handoff.is_standing = count == most_handoffs;
  if (sender.findings.size() < most_paths && !sender.findings.contains(origin.birth.op_index)) {
    Finding finding{.id = ++findings_, .outcome = Outcome::sent, .times = 1};
    describe(finding, link);
    publish_(finding);
    sender.findings[origin.birth.op_index] = finding.id;
  }
  const auto own = sender.findings.find(origin.birth.op_index);
  handoff.finding = own != sender.findings.end() ? own->second : sender.findings.rbegin()->second;
  return handoff;
}

void Casebook::flush() {
  for (auto& [key, entry] : cases_) {
    if (entry.changed) publish(entry);
  }
}

Casebook::Key Casebook::key_of(const Origin& origin) {
  const Hop& birth = origin.birth;
  const Place& place = birth.place;
  // One collective brings whatever the other ranks have, and their sentinels must not hide a NaN.
  return {birth.op,
          place.site,
          place.detail,
          place.node,
          family_of(origin.cause),
          birth.transfer && birth.kind == kind_nan};
}

Casebook::Case& Casebook::case_of(const Origin& origin) {
  const Hop& birth = origin.birth;
  const auto [found, added] = cases_.try_emplace(key_of(origin));
  if (added) {
    found->second.finding = {.id = ++findings_,
                             .cause = origin.cause,
                             .path = {birth},
                             .mask = origin.mask,
                             .time = origin.time};
  }
  return found->second;
}

/// The gradient of a line that has just gone wrong is not a second fault.
bool Casebook::follows_from_a_fault(const Hop& birth) const {
  return birth.place.phase == Phase::backward && !birth.transfer &&
         std::ranges::any_of(cases_, [&](const auto& keyed) {
           const Finding& other = keyed.second.finding;
           return other.outcome == Outcome::fault && other.last_step == birth.step &&
                  other.birth().place.site == birth.place.site;
         });
}

void Casebook::count(Case& entry, std::int64_t step) {
  entry.finding.last_step = step;
  entry.changed = true;
  if (std::has_single_bit(static_cast<std::uint64_t>(++entry.finding.times))) publish(entry);
}

void Casebook::publish(Case& entry) {
  entry.changed = false;
  publish_(entry.finding);
}

}  // namespace tensorblame
