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

using Key = std::tuple<std::int64_t, std::string_view, std::int64_t, std::int64_t>;

/// One parameter on all the ranks that hold it.
class Replicas {
 public:
  /// Ranks come one after another.
  void add(std::int64_t rank, const StoredTensor& tensor) {
    if (std::exchange(rank_, rank) != rank) {
      copy_ = {};
      if (ranks_++ == 0) first_rank_ = rank;
    }
    // A parameter has no line when it is first seen. The framework may not yet have made it equal.
    if (tensor.place.site == nullptr) return void(copy_.updates_alike = 0);
    const Summary& ours = tensor.value.summary;
    if (rank == first_rank_) return void(originals_.emplace(tensor.step, ours));
    const auto original = originals_.find(tensor.step);
    if (original == originals_.end() || copy_.has_differed) return;
    if (are_alike(ours, original->second)) {
      copy_.updates_alike +=
          std::exchange(copy_.last_mean, ours.mean) != ours.mean && ours.std > 0 ? 1 : 0;
      return;
    }
    copy_.has_differed = true;
    if ((tensor.replica_of < 0 && copy_.updates_alike < updates_in_lockstep) || tensor.step > step_)
      return;
    if (std::exchange(step_, tensor.step) != tensor.step) strays_.clear();
    strays_.emplace_back(rank, ours);
  }

  std::optional<Hit> hit(std::string_view name) const {
    if (strays_.empty()) return std::nullopt;
    auto stray = strays_.front();
    std::pair other(first_rank_, originals_.at(step_));
    const bool others_agree =
        std::ranges::all_of(strays_, [&](auto& x) { return are_alike(x.second, stray.second); });
    if (others_agree && 2 * strays_.size() > ranks_) std::swap(stray, other);
    return Hit{.rule = "replica_drift",
               .severity = Severity::error,
               .tensor = std::string(name),
               .step = step_,
               .rank = stray.first,
               .actual = {{"mean", stray.second.mean},
                          {"other_mean", other.second.mean},
                          {"norm", stray.second.norm()},
                          {"other_norm", other.second.norm()}},
               .message = fmt::format("it differs from its replica on rank {}", other.first)};
  }

 private:
  /// How the latest rank's copy has fared against the first's.
  struct Copy {
    int updates_alike = 0;
    double last_mean = Summary::none;
    bool has_differed = false;
  };

  std::int64_t first_rank_ = 0;
  std::map<std::int64_t, Summary> originals_;  ///< By step.
  std::size_t ranks_ = 0;
  std::int64_t rank_ = INT64_MIN;
  Copy copy_;
  std::int64_t step_ = INT64_MAX;  ///< The first at which any differed.
  std::vector<std::pair<std::int64_t, Summary>> strays_;
};

}  // namespace

std::vector<Hit> find_drift(const Trace& trace) {
  std::map<Key, Replicas> parameters;
  for (const auto& stream : trace.streams) {
    if (stream->groups.empty()) continue;
    stream->for_each_op({.tensor = [&](const StoredTensor& tensor) {
      if (tensor.role != Role::weight) return;
      const Key key{stream->attempt, text_of(tensor.name), tensor.replica_of,
                    tensor.value.summary.count};
      parameters[key].add(stream->start.rank, tensor);
    }});
  }
  std::vector<Hit> hits;
  for (const auto& [key, replicas] : parameters) {
    if (auto hit = replicas.hit(std::get<std::string_view>(key))) hits.push_back(std::move(*hit));
  }
  std::ranges::stable_sort(hits, {}, &Hit::step);
  return hits;
}

}  // namespace tensorblame
