// The history of a NaN or Inf, for as long as some tensor holds it.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "source/finding.h"

namespace tensorblame {

struct Exhibit;

/// One birth.
struct Origin {
  Cause cause = Cause::deliberate;
  Hop birth;
  std::optional<Hop> mask;
  std::int64_t time = 0;
  std::uint64_t fingerprint = 0;
  std::shared_ptr<const Exhibit> exhibit;
  bool observed = false;     ///< False for unwritten memory in which nothing bad has been seen.
  bool may_be_mask = false;  ///< The logarithm of zeros and ones.
  bool reached = false;      ///< It has reached a result, so its path is complete.
  bool excused = false;      ///< A loss scaler is dealing with it.
};

struct Link;
using Lineage = std::shared_ptr<const Link>;

/// The latest op on a value's way from its birth. Values that fork share their earlier links.
struct Link {
  std::shared_ptr<Origin> origin;
  Lineage parent;  ///< Null at the birth.
  Hop hop;         ///< Unused at the birth, whose hop is the origin's.
  int depth = 0;
  bool computed = false;     ///< Some op has done arithmetic with the value.
  bool accumulated = false;  ///< Some op has mixed it into other elements.

  const Hop& latest() const { return parent != nullptr ? hop : origin->birth; }
};

Lineage begin_lineage(Origin origin);

/// A long lineage keeps its start and its latest hop, and counts the ops between.
Lineage extend_lineage(const Lineage& parent, Hop hop, bool computes, bool accumulates);

/// The hops from the birth on.
std::vector<Hop> path_of(const Link& link);

/// Whether `a` is the likelier culprit, where a bad value could have come from either.
bool is_more_suspect(const Origin& a, const Origin& b);

}  // namespace tensorblame
