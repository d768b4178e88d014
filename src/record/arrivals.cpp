#include "record/arrivals.h"

#include <xxhash.h>

#include <algorithm>

#include "analysis/blame/op_type.h"

namespace tensorblame {

/// One output of a shipment that nothing has read yet.
struct Arrival {
  Op op;
  View view;  ///< Its data is stale if the buffer has moved since.
  std::int64_t offset = 0;
  Extent extent;
};

struct Arrivals {
  std::vector<Arrival> list;
};

namespace {

bool overlap(Extent a, Extent b) { return a.begin < b.end && b.begin < a.end; }

}  // namespace

Transfer Sequences::next(const Exchange& exchange) {
  Transfer transfer{.group = XXH3_64bits(exchange.group.data(), exchange.group.size()),
                    .reduces = exchange.reduces};
  if (exchange.tag) {
    transfer.lane = static_cast<std::uint32_t>(*exchange.tag) + std::uint64_t{1};
    if (!exchange.sent.empty()) transfer.to = exchange.sent.front().peer;
    if (!exchange.received.empty()) transfer.from = exchange.received.front().peer;
  }
  transfer.sequence = counts_[{transfer.group, transfer.lane, transfer.from, transfer.to}]++;
  return transfer;
}

void expect_arrivals(const Op& op, std::span<const Operand> outputs) {
  for (std::uint32_t route = 0; route < outputs.size(); ++route) {
    const Operand& output = outputs[route];
    if (output.view.size() == 0) continue;
    Buffer& buffer = *output.buffer;
    if (buffer.arrivals == nullptr) buffer.arrivals = std::make_shared<Arrivals>();
    const Extent extent = extent_of(output);
    std::erase_if(buffer.arrivals->list,
                  [&](const Arrival& x) { return overlap(x.extent, extent); });
    const Op ending{.type = op.type, .place = op.place, .shipment = op.shipment, .route = route};
    buffer.arrivals->list.push_back(
        {ending, output.view, output.view.bytes() - output.base, extent});
    buffer.whole.reset();
  }
}

bool is_delivery(const Op& op) {
  if (op.outputs.size() != 1 || op.outputs[0].buffer->arrivals == nullptr ||
      op.type->stem != "copy")
    return false;
  const auto is_the_backends = [](const Operand& input) {
    const Buffer* buffer = input.buffer;
    return buffer != nullptr && buffer->arrivals == nullptr && !buffer->is_queued &&
           (!buffer->seen || buffer->blank);
  };
  return std::ranges::all_of(op.inputs, is_the_backends) &&
         std::ranges::any_of(op.outputs[0].buffer->arrivals->list, [&](const Arrival& arrival) {
           return overlap(arrival.extent, extent_of(op.outputs[0]));
         });
}

std::vector<std::pair<Op, Operand>> take_arrivals(const Operand& operand) {
  std::vector<std::pair<Op, Operand>> taken;
  if (operand.buffer == nullptr || operand.buffer->arrivals == nullptr) return taken;
  const Extent touched = extent_of(operand);
  std::vector<Arrival>& list = operand.buffer->arrivals->list;
  std::erase_if(list, [&](const Arrival& arrival) {
    if (!overlap(arrival.extent, touched)) return false;
    const bool is_overwritten = operand.access == Access::written &&
                                touched.begin <= arrival.extent.begin &&
                                arrival.extent.end <= touched.end;
    if (is_overwritten || operand.lost || arrival.extent.end > operand.capacity) return true;
    Operand output{.buffer = operand.buffer,
                   .owner = operand.owner,
                   .view = arrival.view,
                   .base = operand.base,
                   .capacity = operand.capacity,
                   .access = Access::written};
    output.view.data = operand.base + arrival.offset;
    output.view.stream = operand.view.stream;  // The one that has waited for it.
    taken.emplace_back(arrival.op, std::move(output));
    return true;
  });
  if (list.empty()) operand.buffer->arrivals = nullptr;
  return taken;
}

}  // namespace tensorblame
