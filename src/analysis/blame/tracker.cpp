#include "analysis/blame/tracker.h"

#include <algorithm>

#include "analysis/blame/birth.h"
#include "analysis/blame/op_type.h"
#include "analysis/blame/shipment.h"
#include "kernels/decode.h"
#include "kernels/summarize.h"

namespace tensorblame {
namespace {

/// Old values are kept to be quoted if they are this few, and to be traced if they are suspect.
constexpr std::int64_t largest_routine_backup = 16 << 10;
constexpr std::int64_t largest_suspect_backup = 16 << 20;

/// Larger tensors from outside are read only where an op uses them: they may be mapped data sets.
constexpr std::int64_t largest_inspected = 1 << 24;

bool is_tainted(const Operand& operand) {
  return operand.buffer != nullptr && operand.buffer->taint != nullptr;
}

bool holds_open_suspect(const Operand& operand) {
  return is_tainted(operand) &&
         std::ranges::any_of(operand.buffer->taint->strands(), [](const Strand& strand) {
           const Origin& origin = *strand.lineage->origin;
           return origin.cause != Cause::deliberate && !origin.reached;
         });
}

bool is_narrow(DType dtype) { return is_float(dtype) && itemsize(dtype) <= 2; }

/// Whether a value that was not computed by accident still counts at this result.
bool counts_at(const Link& link, const Harm& harm) {
  const Result result = harm.result;
  const bool leaves = result == Result::host || result == Result::file;
  const bool trains = result == Result::loss || result == Result::gradient;
  switch (link.origin->cause) {
    case Cause::deliberate:
      if (result == Result::failure) return true;
      if (harm.kind != kind_nan) return trains;
      return leaves ? link.accumulated : trains || link.computed;
    case Cause::unwritten:
      // Parameters and caches are filled piece by piece, and may be saved half full.
      return trains || link.computed || result == Result::host;
    default:
      return !(leaves && link.origin->may_be_mask && harm.kind != kind_nan && !link.accumulated);
  }
}

}  // namespace

void Tracker::prepare(Op& op) {
  for (Operand& input : op.inputs) {
    // An opaque region may free or overwrite any of its inputs.
    const bool opaque = is_opaque(*op.type);
    if (input.buffer == nullptr || !input.view.device.is_cpu() ||
        (input.access != Access::updated && !opaque))
      continue;
    inspect(op, input);
    const Extent extent = extent_of(input);
    const std::int64_t limit = opaque || is_patched(op, input)      ? 0
                               : holds_open_suspect(input)          ? largest_suspect_backup
                               : op.place.phase == Phase::optimizer ? 0
                                                                    : largest_routine_backup;
    input.lost = extent.end - extent.begin > limit;
    if (input.lost) continue;
    input.backup.assign(input.base + extent.begin, input.base + extent.end);
    const std::int64_t offset = input.view.bytes() - input.base;
    input.base = input.backup.data() - extent.begin;
    input.view.data = input.base + offset;
  }
}

void Tracker::observe(const Op& op) {
  if (op.place.phase == Phase::backward) refused_losses_.count = 0;
  bool reads_taint = false;
  bool reads_decision = false;
  for (const Operand& input : op.inputs) {
    if (input.buffer == nullptr) continue;
    if (!input.buffer->seen && !input.lost) inspect(op, input);
    reads_taint |= input.buffer->taint != nullptr;
    reads_decision |= input.buffer->decided_by != nullptr;
  }
  const Effect effect = op.type->effect;
  const Result result = op.failed && op.type->rejects_non_finite ? Result::failure
                        : effect == Effect::exports              ? Result::host
                        : effect == Effect::chooses              ? Result::choice
                                                                 : Result::none;
  if (result != Result::none && (reads_taint || result == Result::host)) {
    for (const Operand& input : op.inputs) reach(op, input, result, op.type->name);
  }
  if (op.failed || effect == Effect::exports) check_refusal(op);
  if (reads_taint) refusals_.note_conversion(op);
  if (reads_taint && effect == Effect::unscales) check_loss_scale(op);
  if (reads_taint && op.shipment != nullptr)
    dispatch(op, [&](const Link& link, const Handoff& handoff) { listener_.sent(link, handoff); });
  if (op.shipment != nullptr && op.packed)
    sparse_arrival_ = {
        .op = op.type->name, .place = op.place, .step = op.step, .transfer = op.shipment->transfer};
  if (reads_taint) note_absorption(op);
  if (effect == Effect::moves) check_saturation(op);
  const Lineage decision = reads_taint || reads_decision ? decision_in(op) : nullptr;
  write_outputs(op);
  for (const Operand& output : op.outputs) {
    if (decision != nullptr || output.buffer->decided_by != nullptr) [[unlikely]] {
      const bool inherits = reads_decision || !can_be_non_finite(output.view.dtype);
      output.buffer->decided_by = inherits ? decision : nullptr;
    }
  }
}

/// An op has failed, or has read a value out for a check that may fail next, as `one_hot` does.
void Tracker::check_refusal(const Op& op) {
  const auto culprit = refusals_.culprit_among_inputs(op);
  if (!culprit || culprit->lineage->origin->reached) return;
  Harm harm{Result::failure, culprit->kind, nullptr, nullptr, op.place, op.step};
  if (op.failed) {
    harm.by = culprit->is_status ? culprit->converted_by : op.type->name;
    note_birth(op, culprit->lineage, false);
    judge(culprit->lineage, harm);
  } else {
    last_test_ = {culprit->lineage, harm, op.index};
  }
}

/// An index, an integer or a comparison that a NaN decided is finite, and meaningless.
Lineage Tracker::decision_in(const Op& op) {
  const std::string& stem = op.type->stem;
  for (const Operand& input : op.inputs) {
    if (input.buffer == nullptr || input.buffer->decided_by == nullptr) continue;
    // Selecting may well drop the entries in question.
    const bool selects =
        op.type->effect == Effect::moves && !is_one_of(stem, "to_copy copy clone cat stack");
    if (!selects) return input.buffer->decided_by;
  }
  const bool ranks = is_one_of(stem, "max min topk to_copy");
  const bool orders = is_one_of(stem, "gt ge lt le");
  const bool tests = is_one_of(stem, "isnan isinf isfinite eq ne");
  if (op.outputs.empty() || can_be_non_finite(op.outputs.back().view.dtype) ||
      !(ranks || orders || tests))
    return nullptr;
  const Operand& input = op.inputs.front();
  if (!holds_open_suspect(input) || input.lost) return nullptr;
  Lineage accident;
  Lineage tested;  // Bad data from outside counts only where the program tests it.
  Kind found = kind_nan;
  for_each_lineage(input, input.view, tests ? any_kind : Kinds{kind_nan},
                   [&](const Lineage& lineage, Kind kind) {
                     const Origin& origin = *lineage->origin;
                     if (origin.cause < Cause::outside || origin.excused || origin.reached) return;
                     std::tie(tested, found) = std::pair(lineage, kind);
                     if (origin.cause > Cause::outside) accident = lineage;
                   });
  // A range check, such as `assert (x >= 0).all()`, refuses a NaN as well.
  if (tested != nullptr && (tests || orders)) {
    const bool is_new =
        last_test_.lineage == nullptr || last_test_.lineage->origin != tested->origin;
    last_test_ = {
        tested, {Result::failure, found, input.buffer->name, nullptr, op.place, op.step}, op.index};
    if (tests && is_new && input.may_be_loss && refused_losses_.count++ == 0)
      refused_losses_.first = last_test_;
  }
  if (tests || accident == nullptr) return nullptr;
  // `x > 0` is a way to find the valid entries, unless there is none.
  return orders && summarize_unlocated(input.view).finite() > 0 ? nullptr : accident;
}

void Tracker::conclude(std::uint64_t last_op,
                       const std::function<void(const Link&, const Harm&, Outcome)>& report) const {
  constexpr int too_many_skips = 8;
  if (refused_losses_.count >= too_many_skips) {
    Harm harm = refused_losses_.first.harm;
    harm.result = Result::stall;
    return report(*refused_losses_.first.lineage, harm, Outcome::fault);
  }
  constexpr std::uint64_t just_before = 32;
  const Lineage& lineage = last_test_.lineage;
  if (lineage != nullptr && !lineage->origin->reached && last_op - last_test_.op <= just_before)
    report(*lineage, last_test_.harm, Outcome::fault_if_failed);
}

std::vector<Strand> Tracker::explain(const Op& op, const Operand& output) {
  if (op.shipment == nullptr) {
    return attribute(op, output, [&](const Operand& input) {
      adopt(op, input, summarize_unlocated(input.view));
    });
  }
  std::vector<Strand> strands = receive(op, poison_);
  for (const Strand& strand : strands) {
    Origin& origin = *strand.lineage->origin;
    if (origin.birth.op_index == op.index) origin.excused = is_scaled(origin.birth);
  }
  return strands;
}

void Tracker::write_outputs(const Op& op) {
  const Effect effect = op.type->effect;
  const auto is_scratch = [&](std::size_t slot) {
    return slot > 0 && op.type->later_outputs_are_scratch;
  };
  // All outputs are explained before any is changed, since they may share buffers with inputs.
  std::vector<std::pair<std::size_t, Strand>> strands;
  for (std::size_t slot = 0; slot < op.outputs.size(); ++slot) {
    const Operand& output = op.outputs[slot];
    if (output.summary.non_finite() == 0 || is_scratch(slot)) continue;
    if (effect == Effect::allocates || effect == Effect::imports) continue;
    for (Strand& strand : explain(op, output)) strands.emplace_back(slot, std::move(strand));
  }

  for (std::size_t slot = 0; slot < op.outputs.size(); ++slot) {
    const Operand& output = op.outputs[slot];
    Buffer& buffer = *output.buffer;
    const bool is_bad = output.summary.non_finite() > 0;
    if (buffer.taint != nullptr && fills_buffer(output) && !(is_bad && is_patched(op, output))) {
      buffer.taint = nullptr;
    }
    if (effect == Effect::imports && is_bad) adopt(op, output, output.summary);
    buffer.seen = true;
    buffer.blank = effect == Effect::allocates;
    buffer.scratch = is_scratch(slot);
    if (effect == Effect::allocates && can_be_non_finite(output.view.dtype)) {
      const Lineage lineage =
          begin_lineage(make_origin(Cause::unwritten, make_hop(op, output, kind_nan, {})));
      add_strand(buffer, {any_kind, lineage, {Extent{}}});
      if (is_bad) note_birth(op, lineage, false);
    }
  }
  if (strands.empty()) return;

  bad_update_ |= op.place.phase == Phase::backward || op.place.phase == Phase::optimizer;
  for (auto& [slot, strand] : strands) {
    note_birth(op, strand.lineage, slot == 0);
    add_strand(*op.outputs[slot].buffer, std::move(strand));
  }
  for (const Operand& output : op.outputs) {
    const Role role = output.buffer->role;
    if (output.summary.non_finite() > 0 && (role == Role::weight || role == Role::statistic)) {
      reach(op, output, role == Role::weight ? Result::parameter : Result::statistic,
            op.type->name);
    }
  }
}

void Tracker::inspect(const Op& op, const Operand& tensor) {
  if (tensor.lost || std::exchange(tensor.buffer->seen, true)) return;
  tensor.buffer->dtype = tensor.view.dtype;
  const bool may_be_data_set =
      tensor.buffer->role != Role::weight && op.place.phase != Phase::optimizer;
  if (!can_be_non_finite(tensor.view.dtype) ||
      (may_be_data_set && tensor.view.size() > largest_inspected))
    return;
  // After skipped steps, it may hold just what it was known to hold before them.
  if (is_tainted(tensor) && for_each_lineage(tensor, tensor.view, any_kind, [](auto&, Kind) {}))
    return;
  adopt(op, tensor, summarize_unlocated(tensor.view));
}

/// NaN that was read out comes back in metrics and logs. Bad input that merely follows it does not.
bool Tracker::is_escaped_nan(const Summary& found) const {
  if (escaped_nan_ == nullptr) return false;
  const Hop& escape = escaped_nan_->latest();
  return has_spoilt_training_ || found.nan == found.count ||
         (found.nan == escape.bad && found.count == element_count(escape.shape));
}

Lineage Tracker::presume_lineage(const Op& op, const Operand& tensor, const Summary& summary,
                                 Kind kind) const {
  const bool is_imported = op.type->effect == Effect::imports && !op.outputs.empty();
  const bool may_be_from_skipped = has_skipped_ && !is_imported;
  const bool may_have_arrived = op.packed && sparse_arrival_ && sparse_arrival_->step == op.step;
  if (kind == kind_nan && poison_ != nullptr && (may_be_from_skipped || may_have_arrived))
    return poison_;
  if (kind == kind_nan && !may_have_arrived && is_escaped_nan(summary)) return escaped_nan_;
  Origin origin = found_origin(op, tensor, summary, kind);
  Hop& birth = origin.birth;
  if (may_have_arrived) {
    std::tie(birth.op, birth.place, birth.transfer) =
        std::tie(sparse_arrival_->op, sparse_arrival_->place, sparse_arrival_->transfer);
    std::tie(origin.observed, origin.excused) = std::pair(true, is_scaled(birth));
  } else if (may_be_from_skipped && origin.cause == Cause::outside) {
    birth.op = intern(skipped_step);
  }
  return begin_lineage(std::move(origin));
}

void Tracker::adopt(const Op& op, const Operand& tensor, const Summary& summary) {
  for (const Kind kind : all_kinds) {
    if (count_of(summary, kind) == 0) continue;
    const Lineage lineage = presume_lineage(op, tensor, summary, kind);
    note_birth(op, lineage, false);
    add_strand(*tensor.buffer, {kind, lineage, {extent_of(tensor)}});
  }
}

void Tracker::note_birth(const Op& op, const Lineage& lineage, bool is_first_output) {
  Origin& origin = *lineage->origin;
  if (std::exchange(origin.observed, true)) return;
  const Hop& birth = origin.birth;
  origin.excused = is_scaled(birth);
  listener_.born(origin, op);
  // Later outputs are statistics saved for backward, which the forward result does not depend on.
  if (origin.cause == Cause::overflow && is_narrow(birth.dtype) && is_first_output &&
      birth.place.phase == Phase::forward) {
    listener_.harmed(*lineage, {Result::absorbed, birth.kind, nullptr, nullptr, op.place, op.step},
                     Outcome::fault);
  }
}

void Tracker::note_absorption(const Op& op) {
  if (op.outputs.empty() || !is_float(op.outputs[0].view.dtype)) return;
  const Summary& result = op.outputs[0].summary;
  if (result.non_finite() > 0 || result.count == 0) return;
  for (const Operand& input : op.inputs) {
    if (!is_tainted(input) || !fills_buffer(input)) continue;
    for (const Strand& strand : input.buffer->taint->strands()) {
      const Origin& origin = *strand.lineage->origin;
      if (origin.cause != Cause::unwritten) listener_.absorbed(origin, op.type->name);
    }
  }
}

/// Some 8-bit formats clamp where others overflow, which leaves no NaN or Inf to follow.
void Tracker::check_saturation(const Op& op) {
  if (op.outputs.size() != 1 || op.inputs.size() != 1 || op.inputs[0].buffer == nullptr) return;
  const Operand& output = op.outputs[0];
  const View& input = op.inputs[0].view;
  const DType dtype = output.view.dtype;
  if (!is_float(dtype) || itemsize(dtype) != 1 || output.summary.non_finite() > 0) return;
  if (output.summary.abs_max() != largest_finite(dtype) || op.inputs[0].lost) return;
  const Summary source = summarize_unlocated(input, op.threads);
  // Up to half a step above the largest value is only rounding.
  if (!(source.abs_max() > largest_finite(dtype) * (1 + 1.0 / 28))) return;
  Hop hop = make_hop(op, output, source.max == source.abs_max() ? kind_pos_inf : kind_neg_inf, {});
  Dims whole = input.shape;
  std::ranges::fill(whole, -1);
  hop.readings = {{intern(op.inputs[0].argument), nullptr, input.dtype, false, whole, source}};
  note_birth(op, begin_lineage(make_origin(Cause::overflow, std::move(hop))), true);
}

/// The op's first input is a gradient, and its last is the inverse of the scale.
void Tracker::check_loss_scale(const Op& op) {
  const Operand& gradient = op.inputs.front();
  if (!is_tainted(gradient)) return;
  for (const Strand& strand : gradient.buffer->taint->strands()) {
    strand.lineage->origin->excused = true;
    listener_.absorbed(*strand.lineage->origin, op.type->name);
  }
  const Operand& inverse = op.inputs.back();
  if (inverse.view.size() != 1 || (inverse.lost && !inverse.buffer->whole)) return;
  // A lower scale cures an overflow in the end, but does nothing for a pole.
  const double inverse_scale =
      inverse.lost ? inverse.buffer->whole->mean : read_element(inverse.view, inverse.view.bytes());
  if (op.step != skips_.step || inverse_scale < skips_.first_inverse_scale)
    skips_ = {op.step, inverse_scale};
  const bool is_overflow =
      std::ranges::any_of(gradient.buffer->taint->strands(), [](const Strand& strand) {
        const Origin& origin = *strand.lineage->origin;
        return origin.cause == Cause::overflow || origin.birth.transfer;  // Its own rank knows.
      });
  if (inverse_scale >= 1024 ||
      (!is_overflow && inverse_scale >= 128 * skips_.first_inverse_scale)) {
    reach(op, gradient, Result::stall, op.type->name);
  }
}

void Tracker::reach(const Op& op, const Operand& tensor, Result result, const Name* by) {
  if (tensor.buffer == nullptr || tensor.buffer->scratch) return;
  if (const Lineage& decision = tensor.buffer->decided_by;
      decision != nullptr && result == Result::host) {
    judge(decision, {Result::choice, kind_nan, nullptr, nullptr, op.place, op.step});
  }
  if (!can_be_non_finite(tensor.view.dtype)) return;
  if (result == Result::host && tensor.buffer->blank && op.type->stem == "resolve_conj") {
    // NumPy is being handed a buffer to fill. What it writes will be data from outside.
    tensor.buffer->taint = nullptr;
    tensor.buffer->seen = false;
    return;
  }
  inspect(op, tensor);
  // Code outside the runtime may have written a clean tensor, so small ones are read regardless.
  if (!is_tainted(tensor) && tensor.view.size() > 4096) return;

  std::vector<std::pair<Lineage, Kind>> found;
  const auto collect = [&](const Lineage& lineage, Kind kind) {
    if (!std::ranges::contains(found, std::pair(lineage, kind))) found.emplace_back(lineage, kind);
  };
  const Kinds kinds = result == Result::choice ? Kinds{kind_nan} : any_kind;
  if (!for_each_lineage(tensor, tensor.view, kinds, collect)) {
    adopt(op, tensor, summarize_unlocated(tensor.view));
    for_each_lineage(tensor, tensor.view, kinds, collect);
  }
  for (const auto& [lineage, kind] : found) {
    const Harm harm{result, kind, tensor.buffer->name, by, op.place, op.step};
    if (counts_at(*lineage, harm)) {
      note_birth(op, lineage, false);
      judge(lineage, harm);
    } else if (lineage->origin->birth.transfer) {
      listener_.harmed(*lineage, harm, Outcome::fault_if_traced);
    }
  }
}

void Tracker::judge(Lineage lineage, const Harm& harm) {
  const Origin& origin = *lineage->origin;
  const Result result = harm.result;
  const bool leaves = result == Result::host || result == Result::file;
  if (origin.excused && (leaves || result == Result::loss || result == Result::failure)) return;
  // A buffer of log-probabilities holds -Inf as a matter of course.
  if (result == Result::statistic && origin.cause == Cause::pole && harm.kind == kind_neg_inf)
    return;
  if (leaves && origin.cause == Cause::outside && !lineage->computed && !origin.reached) {
    return listener_.harmed(*lineage, harm, Outcome::fault_if_traced);
  }
  if (origin.cause == Cause::deliberate && harm.kind != kind_nan) {
    Origin born = make_origin(Cause::mishandled_mask, lineage->latest());
    born.mask = origin.birth;
    born.observed = true;
    lineage = begin_lineage(std::move(born));
  }
  lineage->origin->reached = true;
  if (result == Result::host && harm.kind == kind_nan && escaped_nan_ == nullptr) {
    escaped_nan_ = lineage;
  }
  has_spoilt_training_ |= result == Result::loss || result == Result::parameter;
  const bool spoils = result == Result::parameter || (has_skipped_ && result == Result::loss);
  if (spoils && harm.kind == kind_nan && poison_ == nullptr) poison_ = lineage;
  listener_.harmed(*lineage, harm, Outcome::fault);
}

void Tracker::send(const Operand& tensor) {
  if (!is_tainted(tensor)) return;
  Lineage culprit;
  for_each_lineage(tensor, tensor.view, any_kind, [&](const Lineage& lineage, Kind /*kind*/) {
    if (culprit == nullptr || is_more_suspect(*lineage->origin, *culprit->origin))
      culprit = lineage;
  });
  if (culprit != nullptr) listener_.sent(*culprit, {fingerprint(summarize_unlocated(tensor.view))});
}

}  // namespace tensorblame
