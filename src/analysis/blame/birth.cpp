#include "analysis/blame/birth.h"

#include <xxhash.h>

#include <algorithm>
#include <array>

#include "analysis/blame/footprint.h"
#include "analysis/blame/op_type.h"
#include "kernels/summarize.h"
#include "source/stream_writer.h"

namespace tensorblame {
namespace {

constexpr std::size_t most_readings = 8;

/// Programs write the dtype's lowest value, -1e4 or something like -1e9 to mean -Inf. When that
/// overflows, it only becomes what it stood for.
bool stands_for_minus_infinity(const Reading& reading, DType output) {
  const double lowest = reading.values.min;
  if (reading.constant) return lowest <= -0.99 * largest_finite(output);
  if (!is_float(reading.dtype)) return false;
  return lowest <= -0.99 * largest_finite(reading.dtype) || std::abs(lowest + 1e4) < 100 ||
         (lowest <= -1e8 && lowest < -largest_finite(output));
}

Cause classify(const Op& op, const Operand& output, const Hop& hop) {
  if (op.type->effect == Effect::opaque || op.blind) return Cause::unseen;
  const bool from_mask =
      output.summary.pos_inf == 0 && std::ranges::any_of(hop.readings, [&](const Reading& reading) {
        return stands_for_minus_infinity(reading, hop.dtype);
      });
  if (hop.kind == kind_neg_inf && from_mask && op.type->effect != Effect::accumulates) {
    return Cause::deliberate;
  }
  // A cast to a format that has no Inf overflows to NaN.
  if (op.type->effect == Effect::moves) return Cause::overflow;
  if (hop.kind == kind_nan) return Cause::invalid;
  return has_pole(op.type->stem, hop) ? Cause::pole : Cause::overflow;
}

}  // namespace

bool has_pole(std::string_view stem, const Hop& hop) {
  if (is_one_of(stem,
                "log log2 log10 log1p xlogy xlog1py logit atanh erfinv ndtri lgamma digamma "
                "polygamma slogdet logdet ctc_loss entr mvlgamma zeta bessel_y0 bessel_y1 "
                "modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0 "
                "scaled_modified_bessel_k1")) {
    return true;
  }
  if (hop.readings.empty()) return is_one_of(stem, "div realdiv reciprocal rsqrt");
  const auto has_zero = [](const Reading& reading) { return reading.values.zero > 0; };
  if (is_one_of(stem, "div floor_divide")) return has_zero(hop.readings.back());
  if (is_one_of(stem, "reciprocal rsqrt pow")) return has_zero(hop.readings.front());
  return stem == "addcdiv" && std::ranges::any_of(hop.readings, has_zero);
}

Hop make_hop(const Op& op, const Operand& output, Kind kind, const Dims& element) {
  return {.op = op.type->name,
          .place = op.place,
          .step = op.step,
          .op_index = op.index,
          .dtype = output.view.dtype,
          .shape = output.view.shape,
          .kind = kind,
          .bad = count_of(output.summary, kind),
          .index = element};
}

std::vector<Reading> take_readings(const Op& op, const Operand& output, const Dims& element) {
  std::vector<Reading> readings;
  for (std::size_t i = 0; i < op.inputs.size() && readings.size() < most_readings; ++i) {
    const Operand& input = op.inputs[i];
    const auto index = footprint(op, i, output.view, element);
    if (!index || (input.lost && is_opaque(*op.type))) continue;
    Reading reading{.argument = intern(input.argument), .index = *index};
    if (input.buffer == nullptr) {
      if (input.constant == 1 && is_one_of(input.argument, "alpha beta value")) continue;
      reading.constant = true;
      reading.values = Summary::of(input.constant);
    } else {
      reading.tensor = input.buffer->name;
      reading.dtype = input.view.dtype;
      if (!input.lost) {
        reading.values = summarize_unlocated(select(input.view, *index));
      } else if (!input.view.device.is_cpu() && input.buffer->whole) {
        reading.values = *input.buffer->whole;
        std::ranges::fill(reading.index, -1);
      }
    }
    readings.push_back(std::move(reading));
  }
  return readings;
}

Origin make_origin(Cause cause, Hop birth) {
  return {.cause = cause, .birth = std::move(birth), .time = wall_time()};
}

Origin computed_origin(const Op& op, const Operand& output, Kind kind, const Dims& element) {
  Hop hop = make_hop(op, output, kind, element);
  hop.readings = take_readings(op, output, element);
  const Cause cause = classify(op, output, hop);
  Origin origin = make_origin(cause, std::move(hop));
  const Summary& values = output.summary;
  origin.may_be_mask = cause == Cause::pole && kind == kind_neg_inf && values.zero > 0 &&
                       values.zero == values.finite();
  return origin;
}

Origin found_origin(const Op& op, const Operand& tensor, const Summary& summary, Kind kind) {
  Hop hop = make_hop(
      op, tensor, kind,
      unravel(tensor.lost ? summary.first_bad : find_first(tensor.view, kind), tensor.view.shape));
  hop.bad = count_of(summary, kind);
  // In a graph, the tensor itself is the node.
  hop.place.node = graph_node(op.place) != nullptr ? tensor.buffer->name : nullptr;
  if (op.type->effect != Effect::imports) hop.op = intern("input");
  // A bare infinite constant, or -Inf among one other value, is a mask and not a measurement.
  const bool is_mask = kind == kind_neg_inf ? summary.finite() == 0 || summary.min == summary.max
                                            : kind == kind_pos_inf && tensor.view.rank() == 0;
  if (is_mask) return make_origin(Cause::deliberate, std::move(hop));
  hop.place.phase = Phase::input;
  Origin origin = make_origin(Cause::outside, std::move(hop));
  origin.fingerprint = fingerprint(summary);
  return origin;
}

std::uint64_t fingerprint(const Summary& summary) {
  const auto number = [](std::int64_t count) { return static_cast<double>(count); };
  const std::array facts{number(summary.count),
                         number(summary.nan),
                         number(summary.pos_inf),
                         number(summary.neg_inf),
                         number(summary.zero),
                         number(summary.negative),
                         summary.min,
                         summary.max,
                         summary.abs_min};
  return XXH3_64bits(facts.data(), sizeof facts);
}

}  // namespace tensorblame
