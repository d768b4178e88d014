#include "analysis/blame/casebook.h"

#include <algorithm>
#include <bit>
#include <filesystem>
#include <fstream>

#include "tensor/words.h"

namespace tensorblame {

/// Read now, because the file may change or be gone by the time that someone asks why.
std::string Casebook::source_text(const Site* site) const {
  if (lines_ == Lines::unread) return {};
  std::error_code error;
  if (site == nullptr || !std::filesystem::is_regular_file(site->file->text, error)) return {};
  std::ifstream file(site->file->text);
  std::string text;
  for (std::uint32_t line = 0; line < site->line; ++line) {
    if (!std::getline(file, text)) return {};
  }
  constexpr std::size_t longest = 240;
  return std::string(trim(text).substr(0, longest));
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
    if (source_text(birth.place.site).find("tensorblame: ignore") != std::string::npos)
      finding.outcome = Outcome::consequence;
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
  }
  return is_news && finding.outcome != Outcome::consequence ? &finding : nullptr;
}

std::uint32_t Casebook::sent(const Link& link) {
  Case& entry = case_of(*link.origin, true);
  if (entry.finding.times++ == 0) {
    entry.finding.outcome = Outcome::sent;
    describe(entry.finding, link);
    publish(entry);
  }
  return entry.finding.id;
}

void Casebook::flush() {
  for (auto& [key, entry] : cases_) {
    if (entry.changed) publish(entry);
  }
}

Casebook::Case& Casebook::case_of(const Origin& origin, bool sent) {
  const Hop& birth = origin.birth;
  const Place& place = birth.place;
  const auto [found, added] = cases_.try_emplace(
      {birth.op, place.site, place.detail, place.node, family_of(origin.cause), sent});
  if (added) {
    found->second.finding = {.id = static_cast<std::uint32_t>(cases_.size()),
                             .cause = origin.cause,
                             .path = {birth},
                             .mask = origin.mask,
                             .time = origin.time};
  }
  return found->second;
}

/// The gradient of a line that has just gone wrong is not a second fault.
bool Casebook::follows_from_a_fault(const Hop& birth) const {
  return birth.place.phase == Phase::backward &&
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
