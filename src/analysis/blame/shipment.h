// Follows NaN and Inf out of this rank and into it. `Senders` joins the two ends later.
#pragma once

#include <functional>

#include "analysis/blame/taint.h"
#include "tensorblame/exchange.h"

namespace tensorblame {

/// An exchange that this rank has begun.
struct Shipment {
  /// Bad values that this rank sent to itself, and so needs no other's records for.
  struct Returning {
    std::uint32_t slot = 0;
    Strand strand;           ///< With extents that count from the start of the piece.
    std::int64_t count = 0;  ///< Of its kind in the piece, or -1.
  };

  Exchange exchange;
  Transfer transfer;             ///< What all its tensors share: the group, lane and sequence.
  std::vector<ValueId> writers;  ///< Of what was sent.
  std::vector<Returning> returning;
};

/// Calls `send` for each lineage in the inputs of an op that begins a shipment.
void dispatch(const Op& op, const std::function<void(const Link&, const Handoff&)>& send);

/// The strands for the output of an op that ends one, oldest first. If `poison` is given, it takes
/// the blame for every NaN.
std::vector<Strand> receive(const Op& op, const Lineage& poison);

}  // namespace tensorblame
