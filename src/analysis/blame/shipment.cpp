#include "analysis/blame/shipment.h"

#include <map>
#include <numeric>

#include "analysis/blame/attribution.h"
#include "analysis/blame/birth.h"
#include "kernels/summarize.h"

namespace tensorblame {
namespace {

struct Piece {
  std::int64_t peer = Transfer::anyone;
  View view;
  std::int64_t first = 0;  ///< The position of its first element in the whole tensor.
};

std::vector<Piece> pieces_of(const Operand& tensor, const Route& route, std::int64_t ranks) {
  const View& view = tensor.view;
  if (route.peer != Route::each) return {{route.peer, view}};
  const std::vector<std::int64_t> rows =
      route.rows.empty() ? std::vector<std::int64_t>(ranks, 1) : route.rows;
  const std::int64_t total = std::reduce(rows.begin(), rows.end());
  if (tensor.lost || !view.is_dense() || total <= 0 || view.size() % total != 0 ||
      std::ranges::min(rows) < 0)
    return {{Transfer::anyone, view}};
  const View flat(view.data, view.dtype, {view.size()});
  std::vector<Piece> pieces;
  for (std::int64_t first = 0; const std::int64_t count : rows) {
    const std::int64_t length = view.size() / total * count;
    pieces.push_back({std::ssize(pieces), flat.narrow(0, first, length), first});
    first += length;
  }
  return pieces;
}

Extent window_of(const Operand& tensor, const Piece& piece) {
  return extent_of({.view = piece.view, .base = tensor.base});
}

/// The parts of `extents` that lie in `window`, moved by `shift`.
std::vector<Extent> clipped(std::span<const Extent> extents, Extent window, std::int64_t shift) {
  std::vector<Extent> parts;
  for (const Extent& extent : extents) {
    const Extent part{std::max(extent.begin, window.begin), std::min(extent.end, window.end)};
    if (part.begin < part.end) parts.push_back({part.begin + shift, part.end + shift});
  }
  return parts;
}

void keep_returning(Shipment& shipment, const Operand& input, const Piece& piece,
                    Shipment::Returning returning) {
  const Extent window = window_of(input, piece);
  for (const Strand& strand : input.buffer->taint->strands()) {
    if (strand.lineage != returning.strand.lineage || (strand.kinds & returning.strand.kinds) == 0)
      continue;
    returning.strand.extents = piece.view.is_dense()
                                   ? clipped(strand.extents, window, -window.begin)
                                   : std::vector{Extent{}};
    shipment.returning.push_back(returning);
  }
}

Lineage arrival(const Op& op, Hop hop, const Piece& piece, const Summary& summary) {
  const Shipment& shipment = *op.shipment;
  Transfer& transfer = hop.transfer.emplace(shipment.transfer);
  transfer.slot = shipment.exchange.received[op.route].slot;
  std::tie(transfer.from, transfer.to) = std::tie(piece.peer, shipment.exchange.rank);
  // A guess, so that masks are followed as masks. The sender's records decide in the end.
  const bool is_mask =
      hop.kind == kind_neg_inf && !transfer.reduces && op.place.phase != Phase::backward;
  Origin origin = make_origin(is_mask ? Cause::deliberate : Cause::outside, std::move(hop));
  origin.fingerprint = fingerprint(summary);
  origin.observed = true;
  return begin_lineage(std::move(origin));
}

}  // namespace

void dispatch(const Op& op, const std::function<void(const Link&, const Handoff&)>& send) {
  Shipment& shipment = *op.shipment;
  const Exchange& exchange = shipment.exchange;
  for (std::size_t i = 0; i < op.inputs.size(); ++i) {
    const Operand& input = op.inputs[i];
    if (input.buffer->taint == nullptr) continue;
    const Route& route = exchange.sent[i];
    std::vector<std::pair<Lineage, Handoff>> handoffs;
    for (const Piece& piece : pieces_of(input, route, exchange.size)) {
      const Summary summary = input.lost ? Summary{} : summarize_unlocated(piece.view);
      if (!input.lost && summary.non_finite() == 0) continue;
      std::vector<std::pair<Lineage, Kind>> found;
      for_each_lineage(input, piece.view, any_kind, [&](const Lineage& lineage, Kind kind) {
        if (!std::ranges::contains(found, std::pair(lineage, kind)))
          found.emplace_back(lineage, kind);
      });
      for (const auto& [lineage, kind] : found) {
        if (piece.peer == exchange.rank || piece.peer == Transfer::anyone) {
          keep_returning(shipment, input, piece,
                         {route.slot, {kind, lineage}, input.lost ? -1 : count_of(summary, kind)});
        }
        const auto same =
            std::ranges::find_if(handoffs, [&, &lineage = lineage, kind = kind](auto& x) {
              return x.first == lineage && x.second.kind == kind;
            });
        if (same != handoffs.end()) {
          same->second.last_to = piece.peer;
          continue;
        }
        Handoff handoff{.fingerprint = fingerprint(summary),
                        .transfer = shipment.transfer,
                        .last_to = piece.peer,
                        .kind = kind};
        Transfer& transfer = *handoff.transfer;
        std::tie(transfer.slot, transfer.from, transfer.to) =
            std::tie(route.slot, exchange.rank, piece.peer);
        handoffs.emplace_back(lineage, handoff);
      }
    }
    for (auto& [lineage, handoff] : handoffs) {
      const Origin& origin = *lineage->origin;
      handoff.is_expected = origin.excused || (origin.may_be_mask && handoff.kind != kind_nan &&
                                               !lineage->accumulated);
      send(*lineage, handoff);
    }
  }
}

std::vector<Strand> receive(const Op& op, const Lineage& poison) {
  const Shipment& shipment = *op.shipment;
  const Exchange& exchange = shipment.exchange;
  const Route& route = exchange.received[op.route];
  const Operand& output = op.outputs.front();
  const std::vector<Piece> pieces = pieces_of(output, route, exchange.size);
  std::vector<Strand> strands;
  for (const Piece& piece : pieces) {
    const Summary summary = pieces.size() == 1 ? output.summary : summarize_unlocated(piece.view);
    const Extent window = window_of(output, piece);
    const bool has_own =
        !exchange.tag && (piece.peer == exchange.rank || piece.peer == Transfer::anyone);
    for (const Kind kind : all_kinds) {
      if (count_of(summary, kind) == 0) continue;
      if (kind == kind_nan && poison != nullptr) {
        strands.push_back({kind, poison, {window}});
        continue;
      }
      const std::int64_t first = output.lost ? summary.first_bad : find_first(piece.view, kind);
      const Hop hop = make_hop(op, output, kind, unravel(piece.first + first, output.view.shape));
      strands.push_back({kind, arrival(op, hop, piece, summary), {window}});
      for (const auto& [slot, own, count] : shipment.returning) {
        if (!has_own || slot != route.slot || own.kinds != kind) continue;
        // Its strand may cover other ranks' elements, for which a placeholder must not be blamed.
        if (own.lineage->origin->cause <= Cause::outside && count != count_of(summary, kind))
          continue;
        auto extents = piece.view.is_dense()
                           ? clipped(own.extents, {0, window.end - window.begin}, window.begin)
                           : std::vector{window};
        if (extents.empty()) continue;
        const bool is_done = own.lineage->origin->reached;
        strands.push_back({kind,
                           is_done ? own.lineage : extend_lineage(own.lineage, hop, false, false),
                           std::move(extents)});
      }
    }
  }
  return strands;
}

}  // namespace tensorblame
