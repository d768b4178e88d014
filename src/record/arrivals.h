// A collective's outputs are still being written when its call returns. The program must wait for
// them before it reads them, so each is recorded just before the first op that does.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "analysis/blame/shipment.h"

namespace tensorblame {

/// Numbers the exchanges of each group as every other rank does.
class Sequences {
 public:
  /// The collectives of sparse tensors in one `sparse_step` share a number, since it is not known
  /// which result is whose.
  std::shared_ptr<Shipment> begin(Exchange exchange, std::optional<std::int64_t> sparse_step);
  void name_source(std::int64_t rank);

 private:
  void number(Transfer& transfer);

  std::map<std::tuple<std::uint64_t, std::uint64_t, std::int64_t, std::int64_t>, std::uint64_t>
      counts_;
  std::deque<std::shared_ptr<Shipment>> from_anyone_;
};

/// Floats are sometimes sent as bytes, by backends that lack their type.
void see_through_bytes(Operand& operand);

/// `op` has begun a shipment that will fill `outputs`.
void expect_arrivals(const Op& op, std::span<const Operand> outputs);

/// Whether the op is only the backend putting what has arrived in its place.
bool is_delivery(const Op& op);

/// Removes the arrivals that an operand touches, and returns those that it has not overwritten.
/// Each comes with the operand that is its output.
std::vector<std::pair<Op, Operand>> take_arrivals(const Operand& operand);

}  // namespace tensorblame
