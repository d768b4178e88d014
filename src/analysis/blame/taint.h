#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "analysis/blame/lineage.h"

namespace tensorblame {

/// Bytes of a buffer, from `begin` up to `end`.
struct Extent {
  std::int64_t begin = 0;
  std::int64_t end = std::numeric_limits<std::int64_t>::max();
};

/// From the first to the last byte of an operand, within its buffer.
Extent extent_of(const Operand& operand);

/// Whether an operand takes up all of its buffer.
bool fills_buffer(const Operand& operand);

/// A claim that the bad values of some kinds, in some bytes, share one lineage.
struct Strand {
  Kinds kinds = any_kind;
  Lineage lineage;
  std::vector<Extent> extents;  ///< Sorted and disjoint.

  bool covers(std::int64_t offset) const;
};

/// Where the NaN and Inf in one buffer came from.
///
/// It is only ever asked about an element that was just seen to be bad. So a clean write to part of
/// a buffer need not erase anything, and a strand may cover more bytes than it has bad elements.
class Taint {
 public:
  /// Later strands lie over earlier ones.
  void add(Strand strand);

  const Strand* find(std::int64_t offset, Kind kind) const;

  /// The strand that accounts for every element of this kind, if one does.
  const Strand* only(Kind kind) const;

  const std::vector<Strand>& strands() const { return strands_; }

 private:
  std::vector<Strand> strands_;
};

void add_strand(Buffer& buffer, Strand strand);

}  // namespace tensorblame
