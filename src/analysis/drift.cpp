#include "analysis/drift.h"

#include <fmt/format.h>

#include <map>
#include <utility>

namespace tensorblame {
namespace {

constexpr int updates_in_lockstep = 3;

/// Counts and extremes are exact. The moments may round differently on another kind of processor.
bool are_alike(const Summary& a, const Summary& b) {
  const auto facts = [](const Summary& x) {
    return std::tuple(x.nan, x.pos_inf, x.neg_inf, x.zero, x.negative);
  };
  if (facts(a) != facts(b) || a.finite() == 0) return facts(a) == facts(b);
  const double tolerance = 4e-6 * std::hypot(a.mean, a.std);
  return a.min == b.min && a.max == b.max && a.abs_min == b.abs_min &&
         std::abs(a.mean - b.mean) <= tolerance && std::abs(a.std - b.std) <= tolerance &&
         std::abs(a.abs_mean - b.abs_mean) <= tolerance;
}

/// A parameter as the first rank to have it saw it.
struct Original {
  const Stream* stream = nullptr;
  std::map<std::int64_t, Summary> steps;
};

/// How one rank's copy has fared against the original.
struct Copy {
  int updates_alike = 0;
  double last_mean = Summary::none;
  bool is_settled = false;
};

}  // namespace

std::vector<Hit> find_drift(const Trace& trace) {
  using Key = std::tuple<std::int64_t, std::string_view, std::int64_t, std::int64_t>;
  std::map<Key, Original> originals;
  std::map<Key, Hit> hits;
  for (const auto& stream : trace.streams) {
    if (stream->groups.empty()) continue;
    std::map<Key, Copy> copies;
    const auto compare = [&](const StoredTensor& tensor) {
      // Before the first update the framework may not yet have made them equal, or declared them.
      if (tensor.role != Role::weight || tensor.step == 0) return;
      const Summary& ours = tensor.value.summary;
      const Key key{stream->attempt, text_of(tensor.name), tensor.replica_of, ours.count};
      Original& original = originals.try_emplace(key, Original{stream.get()}).first->second;
      if (original.stream == stream.get()) return void(original.steps.emplace(tensor.step, ours));
      const auto theirs = original.steps.find(tensor.step);
      Copy& copy = copies[key];
      if (theirs == original.steps.end() || copy.is_settled) return;
      if (are_alike(ours, theirs->second)) {
        copy.updates_alike +=
            std::exchange(copy.last_mean, ours.mean) != ours.mean && ours.std > 0 ? 1 : 0;
        return;
      }
      copy.is_settled = true;
      if (tensor.replica_of < 0 && copy.updates_alike < updates_in_lockstep) return;
      if (hits.contains(key) && hits[key].step <= tensor.step) return;
      hits[key] = {.rule = "replica_drift",
                   .severity = Severity::error,
                   .tensor = std::string(text_of(tensor.name)),
                   .step = tensor.step,
                   .rank = stream->start.rank,
                   .actual = {{"mean", ours.mean},
                              {"other_mean", theirs->second.mean},
                              {"norm", ours.norm()},
                              {"other_norm", theirs->second.norm()}},
                   .message = fmt::format("it differs from its replica on rank {}",
                                          original.stream->start.rank)};
    };
    stream->for_each_op({.tensor = compare});
  }
  std::vector<Hit> ordered;
  ordered.reserve(hits.size());
  for (auto& [key, hit] : hits) ordered.push_back(std::move(hit));
  std::ranges::stable_sort(ordered, {}, &Hit::step);
  return ordered;
}

}  // namespace tensorblame
