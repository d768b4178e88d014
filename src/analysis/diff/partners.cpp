#include "analysis/diff/partners.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "analysis/diff/alignment.h"
#include "tensor/words.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

using Queues = std::unordered_map<std::string, std::deque<NodeId>>;

/// How far ahead to look among the nodes of one kind.
constexpr std::size_t lookahead = 24;

/// `name` with what each `*` of `from` matched put into the `*` of `to`. Empty if it does not
/// match.
std::optional<std::string> rewrite(std::string_view name, std::string_view from,
                                   std::string_view to) {
  const auto pieces = split(from, '*');
  const auto targets = split(to, '*');
  if (!name.starts_with(pieces[0]) || (pieces.size() == 1 && name != from)) return std::nullopt;
  name.remove_prefix(pieces[0].size());
  std::string result(targets[0]);
  for (std::size_t i = 1; i < pieces.size(); ++i) {
    const bool is_last = i + 1 == pieces.size();
    const std::size_t at = is_last ? name.rfind(pieces[i]) : name.find(pieces[i]);
    if (at == name.npos || (is_last && !name.ends_with(pieces[i]))) return std::nullopt;
    result.append(name.substr(0, at)).append(targets[i]);
    name.remove_prefix(at + pieces[i].size());
  }
  return result;
}

std::vector<std::string_view> names_of(const Node& node) {
  std::vector<std::string_view> names{node.item.name};
  names.insert(names.end(), node.aliases.begin(), node.aliases.end());
  return names;
}

/// A rough relative distance between two tensors, from their summaries.
double distance_between(const Summary& a, const Summary& b) {
  const double scale = std::hypot(a.mean, a.std) + std::hypot(b.mean, b.std);
  const double sum =
      std::abs(a.mean - b.mean) + std::abs(a.std - b.std) + std::abs(a.abs_mean - b.abs_mean);
  const double extremes =
      (std::abs(a.min - b.min) + std::abs(a.max - b.max)) / (a.abs_max() + b.abs_max());
  return scale > 0 ? sum / scale + extremes / 4 : 0;
}

class Pairer {
 public:
  Pairer(Graph& reference, Graph& candidate)
      : reference_(reference), candidate_(candidate), is_taken_(reference.size()) {
    result.of_candidate.resize(candidate.size());
  }

  Partners result;

  /// The n-th tensor of a name goes with the n-th of the other. Returns how many were paired.
  std::size_t by_name(std::string_view from, std::string_view to, std::string_view how) {
    Queues queues;
    for (NodeId id = 0; id < reference_.size(); ++id) {
      for (const std::string_view name : names_of(reference_[id])) {
        if (const auto renamed = rewrite(name, from, to); renamed && is_free(id))
          queues[*renamed].push_back(id);
      }
    }
    std::unordered_map<std::string, std::size_t> uses;
    for (NodeId id = 0; id < candidate_.size(); ++id) {
      for (const std::string_view name : names_of(candidate_[id]))
        uses[std::string(name)] += is_open(id) ? 1 : 0;
    }
    std::size_t paired = 0;
    for (NodeId id = 0; id < candidate_.size(); ++id) {
      for (const std::string_view name : names_of(candidate_[id])) {
        const auto queue = queues.find(std::string(name));
        if (!is_open(id) || queue == queues.end() || queue->second.empty()) continue;
        // A name that comes up more often in the reference is taken to mean the likest of them.
        std::deque<NodeId>& options = queue->second;
        const auto distance = [&](NodeId other) {
          return reference_[other].size != candidate_[id].size
                     ? 1e9
                     : distance_between(reference_.summary(other), candidate_.summary(id));
        };
        const auto spare = options.size() - std::min(options.size(), --uses[std::string(name)] + 1);
        const auto chosen =
            spare == 0
                ? options.begin()
                : std::ranges::min_element(options.begin(),
                                           options.begin() + static_cast<std::ptrdiff_t>(spare + 1),
                                           {}, distance);
        pair(*chosen, id, how);
        options.erase(options.begin(), chosen + 1);
        ++paired;
      }
    }
    return paired;
  }

  void by_data_flow() {
    Queues theirs;
    Queues ours;
    for (NodeId id = 0; id < reference_.size(); ++id) {
      if (is_free(id)) theirs[kind_of(reference_[id])].push_back(id);
    }
    std::size_t computing = 0;
    std::size_t paired = 0;
    for (NodeId id = 0; id < candidate_.size(); ++id) {
      if (is_open(id)) ours[kind_of(candidate_[id])].push_back(id);
    }
    const Partners before = result;
    for (NodeId id = 0; id < candidate_.size(); ++id) {
      if (!is_open(id)) continue;
      const std::string kind = kind_of(candidate_[id]);
      ours[kind].pop_front();
      const bool found = choose(id, theirs[kind], ours[kind]);
      const bool counts = !candidate_[id].moves && !candidate_[id].is_leaf &&
                          candidate_[id].item.step == first_step();
      computing += counts ? 1 : 0;
      paired += counts && found ? 1 : 0;
    }
    result.is_same_program = 4 * paired >= 3 * computing;
    if (!result.is_same_program && reference_.has_values() && candidate_.has_values())
      result = before;
  }

 private:
  bool is_free(NodeId id) const { return !is_taken_[id] && !reference_[id].is_ignored; }
  bool is_open(NodeId id) const { return !result.of_candidate[id] && !candidate_[id].is_ignored; }
  std::int64_t first_step() const { return candidate_[0].item.step; }

  void pair(NodeId reference, NodeId candidate, std::string_view how) {
    result.of_candidate[candidate] = {reference, how};
    is_taken_[reference] = true;
  }

  /// Numbers that a graph gives its unnamed nodes move when a node is inserted.
  static std::string kind_of(const Node& node) {
    const Item& item = node.item;
    const bool is_numbered = item.name.starts_with("node_") || item.name.starts_with("leaf_");
    return fmt::format("{} {} {} {} {} {}", item.rank, item.step, item.op,
                       is_numbered ? "" : item.name, format_shape(squeezed(item.shape)),
                       item.dtype == DType::boolean);
  }

  /// The nearest paired ancestors, as the reference's nodes. `partner_of` says which are paired.
  static std::vector<NodeId> sources_of(const Graph& graph, NodeId id, auto partner_of) {
    std::vector<NodeId> sources;
    std::vector<NodeId> waiting = graph[id].inputs;
    for (std::size_t i = 0; i < waiting.size() && i < lookahead; ++i) {
      if (const std::optional<NodeId> partner = partner_of(waiting[i])) {
        sources.push_back(*partner);
      } else {
        const auto& further = graph[waiting[i]].inputs;
        waiting.insert(waiting.end(), further.begin(), further.end());
      }
    }
    std::ranges::sort(sources);
    return sources;
  }

  double cost_of(NodeId reference, NodeId candidate) {
    const auto ours = sources_of(candidate_, candidate, [&](NodeId id) {
      return result.of_candidate[id] ? std::optional(result.of_candidate[id]->reference)
                                     : std::nullopt;
    });
    const auto theirs = sources_of(reference_, reference, [&](NodeId id) {
      return is_taken_[id] ? std::optional(id) : std::nullopt;
    });
    std::vector<NodeId> apart;
    std::ranges::set_symmetric_difference(ours, theirs, std::back_inserter(apart));
    const double values =
        distance_between(reference_.summary(reference), candidate_.summary(candidate));
    return static_cast<double>(apart.size()) /
               static_cast<double>(ours.size() + theirs.size() + 1) +
           (std::isfinite(values) ? std::min(values, 0.25) : 0);
  }

  /// `later` has the candidate's other nodes of this kind, one of which may be the better partner.
  bool choose(NodeId id, std::deque<NodeId>& options, const std::deque<NodeId>& later) {
    if (options.empty()) return false;
    std::size_t best = 0;
    double least = options.size() == 1 && later.empty() ? 0 : cost_of(options[0], id);
    for (std::size_t i = 1; i < std::min(options.size(), lookahead) && least > 0; ++i) {
      const double cost = cost_of(options[i], id);
      if (cost < least / 2 && cost < least - 0.02) std::tie(best, least) = std::pair(i, cost);
    }
    const bool has_surplus = later.size() >= options.size();
    for (std::size_t i = 0; has_surplus && i < std::min(later.size(), lookahead) && least > 0;
         ++i) {
      if (cost_of(options[best], later[i]) < least / 2) return false;
    }
    pair(options[best], id, "data flow");
    options.erase(options.begin() + static_cast<std::ptrdiff_t>(best));
    return true;
  }

  Graph& reference_;
  Graph& candidate_;
  std::vector<bool> is_taken_;
};

}  // namespace

Partners find_partners(Graph& reference, Graph& candidate, const DiffOptions& options) {
  Pairer pairer(reference, candidate);
  for (const auto& [from, to] : options.map) {
    if (std::ranges::count(from, '*') != std::ranges::count(to, '*'))
      throw Error(fmt::format("the map {}={} must have as many * on each side", from, to));
    if (pairer.by_name(from, to, "map") == 0)
      throw Error(fmt::format(
          "the map {}={} pairs nothing: `tensorblame stats` lists each side's names", from, to));
  }
  if (!reference.has_edges() || !candidate.has_edges()) {
    pairer.by_name("*", "*", "name");
  } else if (reference.runtime() == candidate.runtime()) {
    pairer.by_data_flow();
  }
  return std::move(pairer.result);
}

}  // namespace tensorblame
