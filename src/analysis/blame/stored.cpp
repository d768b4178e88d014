#include "analysis/blame/stored.h"

#include <map>

#include "analysis/blame/birth.h"
#include "analysis/blame/casebook.h"
#include "analysis/blame/op_type.h"
#include "watch/builtin.h"

namespace tensorblame {
namespace {

/// Follows bad values through one rank's items, by whole tensors.
class GraphTracker {
 public:
  GraphTracker() = default;
  GraphTracker(const GraphTracker&) = delete;
  GraphTracker& operator=(const GraphTracker&) = delete;

  void add(Item& item) {
    const bool is_bad = item.summarize().non_finite() > 0;
    has_steps_ |= item.step >= 0;
    if (item.step != step_) latest_ = 0;
    step_ = item.step;
    if (item.follows_in_order) item.inputs = {latest_};
    Lineage source;
    for (const std::uint64_t id : item.inputs) {
      const auto input = bad_.find(id);
      if (input == bad_.end()) continue;
      const Lineage& lineage = input->second.lineage;
      if (source == nullptr || is_more_suspect(*lineage->origin, *source->origin)) source = lineage;
      // What merely comes next may not have read it at all.
      if (item.is_copy || (item.follows_in_order && !is_bad)) continue;
      input->second.was_read = true;
      if (!is_bad) casebook_.absorbed(*lineage->origin, intern(item.op));
    }
    if (!is_bad) return;
    latest_ = item.id != 0 ? item.id : ++anonymous_;
    bad_[latest_] = {item.is_copy && source != nullptr ? source : derive(item, source),
                     intern(item.name), item.is_copy};
  }

  void conclude(std::int64_t rank, Verdict& verdict) {
    for (const auto& [id, bad] : bad_) {
      const Hop& last = bad.lineage->latest();
      if (bad.was_read || bad.lineage->origin->cause == Cause::deliberate) continue;
      casebook_.harmed(*bad.lineage,
                       {Result::dump, last.kind, bad.name, nullptr, last.place, last.step},
                       Outcome::fault);
    }
    casebook_.flush();
    for (const auto& [id, finding] : findings_) {
      (finding.outcome == Outcome::fault ? verdict.faults : verdict.harmless)
          .push_back({finding, 0, rank, has_steps_});
    }
  }

 private:
  struct Bad {
    Lineage lineage;
    const Name* name = nullptr;
    bool was_read = false;
  };

  Lineage derive(const Item& item, const Lineage& source) {
    const Summary& summary = *item.summary;
    const Kind kind = !item.known.kinds     ? kind_unknown
                      : summary.nan > 0     ? kind_nan
                      : summary.pos_inf > 0 ? kind_pos_inf
                                            : kind_neg_inf;
    const bool has_op = item.id != 0 && !item.is_copy && item.role != Role::weight;
    Hop hop{.op = intern(has_op ? item.op : item.name),
            .place = {.site = item.file.empty() ? nullptr : intern(item.file, item.line, ""),
                      .module = item.module.empty() ? nullptr : intern(item.module),
                      .phase = item.role == Role::gradient       ? Phase::backward
                               : has_op || item.follows_in_order ? Phase::forward
                                                                 : Phase::input},
            .step = item.step,
            .op_index = ++hops_,
            .dtype = item.dtype,
            .shape = item.known.shape ? item.shape : Dims{summary.count},
            .kind = kind,
            .bad = count_of(summary, kind)};
    if (summary.first_bad >= 0 && summary.non_finite() == hop.bad)
      hop.index = unravel(summary.first_bad, item.shape);
    const bool from_mask = source != nullptr && source->origin->cause == Cause::deliberate;
    if (source != nullptr && !(from_mask && kind == kind_nan))
      return extend_lineage(source, std::move(hop), true, false);

    const OpType& type = *op_type(item.op);
    const bool only_moves = !has_op || (type.effect == Effect::moves && type.stem != "cast");
    const Cause cause = from_mask                                  ? Cause::mishandled_mask
                        : only_moves && may_be_stored_mask(item)   ? Cause::deliberate
                        : !has_op && item.follows_in_order         ? Cause::unseen
                        : only_moves                               ? Cause::outside
                        : kind == kind_nan || kind == kind_unknown ? Cause::invalid
                        : has_pole(type.stem, hop)                 ? Cause::pole
                                                                   : Cause::overflow;
    Origin origin = make_origin(cause, std::move(hop));
    origin.time = static_cast<std::int64_t>(hops_);
    if (from_mask) origin.mask = source->origin->birth;
    casebook_.born(origin);
    return begin_lineage(std::move(origin));
  }

  static bool may_be_stored_mask(const Item& item) {
    const Summary& s = *item.summary;
    return s.nan == 0 && is_inf_by_design({item.name, item.dtype, item.shape, s, nullptr, item.role,
                                           item.step, item.op});
  }

  std::map<std::uint32_t, Finding> findings_;
  Casebook casebook_{[this](const Finding& finding) { findings_[finding.id] = finding; },
                     Casebook::Lines::unread};
  std::map<std::uint64_t, Bad> bad_;
  std::uint64_t latest_ = 0;
  std::uint64_t anonymous_ = 0;
  std::uint64_t hops_ = 0;
  std::int64_t step_ = -1;
  bool has_steps_ = false;
};

}  // namespace

Verdict make_verdict(const Source& source) {
  if (const auto trace = source.trace()) return make_verdict(trace);
  Verdict verdict;
  verdict.counts_tensors = true;
  std::map<std::int64_t, GraphTracker> ranks;
  std::int64_t unjudged = 0;
  const auto gaps = source.for_each([&](Item& item) {
    if (!item.skipped.empty()) return;
    if (!item.known.health) return void(++unjudged);
    ++verdict.ops;
    ranks[item.rank].add(item);
  });
  for (auto& [rank, tracker] : ranks) tracker.conclude(rank, verdict);
  order_findings(verdict);
  for (const std::string& gap : gaps) verdict.unobserved.push_back({gap});
  if (unjudged > 0)
    verdict.unobserved.push_back(
        {"tensors whose values the dump did not summarise", nullptr, unjudged});
  return verdict;
}

}  // namespace tensorblame
