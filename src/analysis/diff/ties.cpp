#include "analysis/diff/ties.h"

#include "analysis/diff/arrays.h"

#include <algorithm>
#include <numeric>

namespace tensorblame {
namespace {

constexpr std::size_t longest_span = 2048;
constexpr std::size_t largest_neighbourhood = 160;
constexpr std::size_t most_seeds = 4;

}  // namespace

void Ties::add(Tie tie) {
  std::vector<NodeId>& holders = by_reference_[tie.reference];
  holders.insert(std::ranges::upper_bound(holders, tie.candidate), tie.candidate);
  std::unique_ptr<Tie>& slot = by_candidate_[tie.candidate];
  slot = std::make_unique<Tie>(std::move(tie));
}

void Ties::remove(NodeId candidate) {
  std::erase(by_reference_[of(candidate)->reference], candidate);
  by_candidate_[candidate].reset();
}

Ancestry Ties::ancestry(NodeId candidate, const NodeSet& dropped) const {
  Ancestry found;
  const auto is_tied = [&](NodeId id) { return of(id) != nullptr && !dropped.contains(id); };
  if (!candidate_.has_edges() ||
      (candidate_[candidate].is_leaf && candidate_[candidate].item.id == 0)) {
    for (NodeId back = 1;
         back <= candidate && back < longest_span && found.frontier.size() < most_seeds; ++back) {
      if (is_tied(candidate - back)) found.frontier.push_back(candidate - back);
    }
  } else {
    NodeSet waiting(candidate_[candidate].inputs.begin(), candidate_[candidate].inputs.end());
    while (!waiting.empty() && found.span.size() < longest_span) {
      const NodeId id = waiting.extract(std::prev(waiting.end())).value();
      if (is_tied(id)) found.frontier.push_back(id);
      // Several products fused into one are tied to just one of them.
      if (is_tied(id) &&
          !(of(id)->alignment.size() <= candidate_[id].size * 7 / 8 && candidate_.reads_weight(id)))
        continue;
      found.span.push_back(id);
      if (!candidate_[id].is_weight)
        waiting.insert(candidate_[id].inputs.begin(), candidate_[id].inputs.end());
    }
  }
  std::ranges::reverse(found.frontier);
  std::ranges::reverse(found.span);
  return found;
}

NodeSet Ties::between(NodeId first, NodeId last) const {
  if (!candidate_.has_edges()) return {first};
  NodeSet descendants{first};
  for (NodeId id = first + 1; id <= last; ++id) {
    if (std::ranges::any_of(candidate_[id].inputs,
                            [&](NodeId input) { return descendants.contains(input); }))
      descendants.insert(id);
  }
  NodeSet tied;
  NodeSet waiting{last};
  while (!waiting.empty()) {
    const NodeId id = waiting.extract(std::prev(waiting.end())).value();
    if (!descendants.contains(id)) continue;
    if (of(id) != nullptr) tied.insert(id);
    waiting.insert(candidate_[id].inputs.begin(), candidate_[id].inputs.end());
  }
  return tied;
}

std::vector<NodeId> Ties::neighbourhood(const Ancestry& ancestry) const {
  std::vector<NodeId> found;
  if (ancestry.frontier.empty() || !reference_.has_edges() || !candidate_.has_edges()) {
    found.resize(reference_.size());
    std::iota(found.begin(), found.end(), 0);
    return found;
  }
  NodeSet seen;
  const auto add = [&](NodeId id) {
    if (found.size() < largest_neighbourhood && seen.insert(id).second) found.push_back(id);
  };
  const auto add_partners = [&](const std::vector<NodeId>& frontier) {
    for (std::size_t back = 1; back <= std::min(frontier.size(), most_seeds); ++back)
      add(of(frontier[frontier.size() - back])->reference);
  };
  add_partners(ancestry.frontier);
  // One pair further back too, in case the nearest is tied to a later op than its own.
  add_partners(this->ancestry(ancestry.frontier.back()).frontier);
  for (std::size_t next = 0; next < found.size(); ++next) {
    for (const NodeId reader : reference_[found[next]].readers) add(reader);
  }
  return found;
}

Pair pair_of(const Graph& reference, const Graph& candidate, const Tie& tie) {
  const Judgement& judgement = tie.judgement;
  const auto side = [](const Node& node) {
    Side result = side_of(node.item);
    if (node.is_weight && !node.aliases.empty()) result.name = node.aliases.front();
    return result;
  };
  const auto load = [alignment = tie.alignment, ours = reference[tie.reference].item.values,
                     theirs = candidate[tie.candidate].item.values] {
    return std::pair(alignment.of_reference(dense(ours->load())),
                     alignment.of_candidate(dense(theirs->load())));
  };
  return {.reference = side(reference[tie.reference]),
          .candidate = side(candidate[tie.candidate]),
          .status = !judgement.passes      ? Status::diverged
                    : judgement.total == 0 ? Status::identical
                                           : Status::noise,
          .method = judgement.method,
          .paired_by = std::string(tie.paired_by),
          .layout = tie.alignment.describe(),
          .rel_error = judgement.total,
          .difference = judgement.difference,
          .own_error = judgement.own,
          .limit = judgement.limit,
          .reference_node = tie.reference,
          .candidate_node = tie.candidate,
          .values = judgement.difference ? std::function(load) : nullptr};
}

}  // namespace tensorblame
