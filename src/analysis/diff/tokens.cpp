#include "analysis/diff/tokens.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analysis/diff/replay.h"
#include "kernels/convert.h"
#include "tensor/words.h"

namespace tensorblame {
namespace {

using Ids = std::vector<std::int64_t>;

struct Lookup {
  NodeId node;
  Ids ids;
};

struct Lookups {
  std::int64_t rows = 0;
  std::vector<Lookup> all;
};

Ids ids_read_by(Graph& graph, NodeId id, NodeId indices) {
  const auto& call = graph[id].item.call;
  Tensor values = graph.values(indices);
  try {
    if (call != nullptr && !call->text.empty() && call->reads.size() == 2)
      values = recorded_input(graph, call->reads[1]);
  } catch (const ReplayError&) {
    return {};
  }
  Ids ids;
  for_each_value(values.view(),
                 [&](double value) { ids.push_back(static_cast<std::int64_t>(value)); });
  return ids;
}

Lookups lookups_in(Graph& graph) {
  Lookups lookups;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!is_one_of(node.stem, "embedding get_rows gather") || node.inputs.size() != 2 ||
        node.size == 0)
      continue;
    const Node& table = graph[node.inputs[0]];
    const Node& indices = graph[node.inputs[1]];
    if (!(table.is_weight || table.is_leaf) || table.item.shape.size() != 2 || indices.is_float() ||
        indices.is_weight || indices.item.values == nullptr || table.item.shape[0] < lookups.rows)
      continue;
    if (table.item.shape[0] > lookups.rows) lookups = {table.item.shape[0]};
    if (Ids ids = ids_read_by(graph, id, node.inputs[1]); !ids.empty())
      lookups.all.push_back({id, std::move(ids)});
  }
  return lookups;
}

std::string ids_text(const Ids& ids, std::size_t around) {
  const std::size_t first = std::min(around - std::min<std::size_t>(around, 2), ids.size());
  const auto shown = std::span(ids).subspan(first, std::min<std::size_t>(ids.size() - first, 6));
  return fmt::format("{} [{}{}{}]", ids.size(), first > 0 ? "..., " : "", fmt::join(shown, ", "),
                     first + shown.size() < ids.size() ? ", ..." : "");
}

std::string explanation_of(const Ids& reference, const Ids& candidate) {
  const std::size_t at = std::ranges::mismatch(reference, candidate).in1 - reference.begin();
  return fmt::format(
      "different inputs, from token {} on: the reference read {}, and the candidate {}", at,
      ids_text(reference, at), ids_text(candidate, at));
}

}  // namespace

TokenCheck check_tokens(Graph& reference, Graph& candidate) {
  const Lookups theirs = lookups_in(reference);
  const Lookups ours = lookups_in(candidate);
  if (theirs.all.empty() || ours.all.empty() || std::abs(theirs.rows - ours.rows) > theirs.rows / 8)
    return {};

  Ids stream;
  std::vector<std::size_t> starts;
  for (const Lookup& lookup : theirs.all) {
    starts.push_back(stream.size());
    stream.insert(stream.end(), lookup.ids.begin(), lookup.ids.end());
  }
  const auto agrees_at = [&](std::size_t position, const Ids& ids) {
    const std::size_t shared = std::min(ids.size(), stream.size() - position);
    return shared > 0 && std::ranges::equal(std::span(ids).first(shared),
                                            std::span(stream).subspan(position, shared));
  };

  TokenCheck check;
  std::size_t position = 0;
  bool has_strayed = false;
  const Lookup* last_agreeing = nullptr;
  const Lookup* longest_foreign = nullptr;
  for (const Lookup& lookup : ours.all) {
    const Ids& ids = lookup.ids;
    // One token alone may be any step of a generation, and so cannot start anything afresh.
    const auto fresh =
        ids.size() > 1
            ? std::ranges::find_if(starts, [&](std::size_t start) { return agrees_at(start, ids); })
            : starts.end();
    if (!has_strayed && agrees_at(position, ids)) {
      position += ids.size();
    } else if (fresh != starts.end()) {
      position = *fresh + ids.size();
    } else {
      has_strayed = position > 0;
      check.foreign_steps.insert(candidate[lookup.node].item.step);
      if (longest_foreign == nullptr || ids.size() >= longest_foreign->ids.size())
        longest_foreign = &lookup;
      continue;
    }
    has_strayed = false;
    last_agreeing = &lookup;
    if (position > stream.size()) {
      check.mismatch = {theirs.all.back().node, lookup.node,
                        explanation_of(theirs.all.back().ids, ids), true};
      position = stream.size();
    }
  }
  if (last_agreeing != nullptr) check.foreign_steps.erase(candidate[last_agreeing->node].item.step);
  if (position == stream.size() || (position > 0 && std::ranges::contains(starts, position)))
    return check;

  const std::size_t unfinished = std::ranges::upper_bound(starts, position) - starts.begin() - 1;
  const Lookup& expected = theirs.all[unfinished];
  Ids got(expected.ids.begin(),
          expected.ids.begin() + static_cast<std::ptrdiff_t>(position - starts[unfinished]));
  const bool continues = longest_foreign != nullptr && longest_foreign > last_agreeing &&
                         longest_foreign->ids.size() > 1;
  if (last_agreeing == nullptr || continues)
    got.insert(got.end(), longest_foreign->ids.begin(), longest_foreign->ids.end());
  check.mismatch = {expected.node,
                    (last_agreeing == nullptr || continues ? longest_foreign : last_agreeing)->node,
                    explanation_of(expected.ids, got)};
  return check;
}

}  // namespace tensorblame
