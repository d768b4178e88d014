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

void Sequences::number(Transfer& transfer) {
  transfer.sequence = counts_[{transfer.group, transfer.lane, transfer.from, transfer.to}]++;
}

std::shared_ptr<Shipment> Sequences::begin(Exchange exchange,
                                           std::optional<std::int64_t> sparse_step) {
  Transfer transfer{.group = XXH3_64bits(exchange.group.data(), exchange.group.size()),
                    .reduces = exchange.reduces};
  if (exchange.tag) {
    transfer.lane = static_cast<std::uint32_t>(*exchange.tag) + std::uint64_t{1};
    if (!exchange.sent.empty()) transfer.to = exchange.sent.front().peer;
    if (!exchange.received.empty()) transfer.from = exchange.received.front().peer;
  }
  number(transfer);
  if (sparse_step)
    transfer = {.group = transfer.group, .sequence = ~static_cast<std::uint64_t>(*sparse_step)};
  auto shipment = std::make_shared<Shipment>(Shipment{std::move(exchange), transfer});
  if (transfer.lane != 0 && transfer.from == transfer.to) {
    constexpr std::size_t most_unnamed = 1024;
    if (from_anyone_.size() == most_unnamed) from_anyone_.pop_front();
    from_anyone_.push_back(shipment);
  }
  return shipment;
}

void Sequences::name_source(std::int64_t rank) {
  if (from_anyone_.empty()) return;
  Shipment& shipment = *from_anyone_.front();
  shipment.transfer.from = shipment.exchange.received.front().peer = rank;
  number(shipment.transfer);
  from_anyone_.pop_front();
}

void see_through_bytes(Operand& operand) {
  const DType dtype = operand.buffer->dtype;
  View& view = operand.view;
  if (can_be_non_finite(view.dtype) || itemsize(view.dtype) != 1 || !is_float(dtype) ||
      !view.is_dense() || view.size() % itemsize(dtype) != 0)
    return;
  view.shape = {view.size() / itemsize(dtype)};
  view.strides = {itemsize(dtype)};
  view.dtype = dtype;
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
