#include "analysis/blame/lineage.h"

#include <algorithm>
#include <tuple>

namespace tensorblame {

Lineage begin_lineage(Origin origin) {
  return std::make_shared<const Link>(Link{std::make_shared<Origin>(std::move(origin))});
}

Lineage extend_lineage(const Lineage& parent, Hop hop, bool computes, bool accumulates) {
  constexpr int usual_depth = 24;
  Link link{parent->origin,
            parent,
            std::move(hop),
            parent->depth + 1,
            parent->computed || computes,
            parent->accumulated || accumulates};
  // A hop with readings is where Inf became NaN, which happens once and is worth keeping.
  if (parent->depth >= usual_depth && parent->hop.readings.empty()) {
    link.parent = parent->parent;
    link.depth = parent->depth;
    link.hop.ops_omitted_before = parent->hop.ops_omitted_before + 1;
  }
  return std::make_shared<const Link>(std::move(link));
}

std::vector<Hop> path_of(const Link& link) {
  std::vector<Hop> path;
  for (const Link* at = &link; at != nullptr; at = at->parent.get()) path.push_back(at->latest());
  std::ranges::reverse(path);
  return path;
}

bool is_more_suspect(const Origin& a, const Origin& b) {
  const auto rank = [](const Origin& origin) {
    return std::tuple(origin.reached, std::min(origin.cause, Cause::outside),
                      -static_cast<std::int64_t>(origin.birth.op_index));
  };
  return rank(a) > rank(b);
}

}  // namespace tensorblame
