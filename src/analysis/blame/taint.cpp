#include "analysis/blame/taint.h"

#include <algorithm>

namespace tensorblame {
namespace {

constexpr std::size_t most_strands = 64;

bool hides(const Strand& newer, const Strand& older) {
  return (older.kinds & ~newer.kinds) == 0 && newer.extents.size() == 1 &&
         newer.extents[0].begin <= older.extents.front().begin &&
         newer.extents[0].end >= older.extents.back().end;
}

}  // namespace

Extent extent_of(const Operand& operand) {
  const View& view = operand.view;
  const std::int64_t first = view.bytes() - operand.base;
  Extent extent{first, first + itemsize(view.dtype)};
  for (std::size_t axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] == 0) return {first, first};
    const std::int64_t span = (view.shape[axis] - 1) * view.strides[axis];
    (span < 0 ? extent.begin : extent.end) += span;
  }
  return extent;
}

bool fills_buffer(const Operand& operand) {
  return operand.view.size() * itemsize(operand.view.dtype) == operand.capacity;
}

bool Strand::covers(std::int64_t offset) const {
  const auto after = std::ranges::upper_bound(extents, offset, {}, &Extent::begin);
  return after != extents.begin() && offset < std::prev(after)->end;
}

void Taint::add(Strand strand) {
  std::erase_if(strands_, [&](const Strand& older) { return hides(strand, older); });
  if (strands_.size() == most_strands) {
    // The oldest strand is the backdrop. The next two become one, under the likelier culprit.
    Strand& kept = strands_[1];
    const Strand& folded = strands_[2];
    if (is_more_suspect(*folded.lineage->origin, *kept.lineage->origin)) {
      kept.lineage = folded.lineage;
    }
    kept.kinds |= folded.kinds;
    kept.extents = {{std::min(kept.extents.front().begin, folded.extents.front().begin),
                     std::max(kept.extents.back().end, folded.extents.back().end)}};
    strands_.erase(strands_.begin() + 2);
  }
  strands_.push_back(std::move(strand));
}

const Strand* Taint::find(std::int64_t offset, Kind kind) const {
  const auto found = std::find_if(strands_.rbegin(), strands_.rend(), [&](const Strand& strand) {
    return (strand.kinds & kind) != 0 && strand.covers(offset);
  });
  return found != strands_.rend() ? &*found : nullptr;
}

const Strand* Taint::only(Kind kind) const {
  const Strand* only = nullptr;
  for (const Strand& strand : strands_) {
    if ((strand.kinds & kind) == 0) continue;
    if (only != nullptr) return nullptr;
    only = &strand;
  }
  return only;
}

void add_strand(Buffer& buffer, Strand strand) {
  if (buffer.taint == nullptr) buffer.taint = std::make_shared<Taint>();
  buffer.taint->add(std::move(strand));
}

}  // namespace tensorblame
