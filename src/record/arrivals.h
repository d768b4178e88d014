// A collective's outputs are still being written when its call returns. The program must wait for
// them before it reads them, so each is recorded just before the first op that does.
#pragma once

#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "analysis/blame/shipment.h"

namespace tensorblame {

/// Numbers the exchanges of each group as every other rank does.
class Sequences {
 public:
  Transfer next(const Exchange& exchange);

 private:
  std::map<std::tuple<std::uint64_t, std::uint64_t, std::int64_t, std::int64_t>, std::uint64_t>
      counts_;
};

/// `op` has begun a shipment that will fill `outputs`.
void expect_arrivals(const Op& op, std::span<const Operand> outputs);

/// Whether the op is only the backend putting what has arrived in its place.
bool is_delivery(const Op& op);

/// Removes the arrivals that an operand touches, and returns those that it has not overwritten.
/// Each comes with the operand that is its output.
std::vector<std::pair<Op, Operand>> take_arrivals(const Operand& operand);

}  // namespace tensorblame
