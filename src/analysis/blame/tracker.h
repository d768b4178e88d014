#pragma once

#include <utility>

#include "analysis/blame/attribution.h"
#include "analysis/blame/refusals.h"

namespace tensorblame {

/// Follows every NaN and Inf from its birth, and tells a listener what becomes of it.
///
/// An op whose outputs are finite, and whose inputs hold nothing bad, costs a few comparisons.
/// It is not thread-safe.
class Tracker {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void born(Origin& origin, const Op& op) = 0;
    virtual void absorbed(const Origin& origin, const Name* by) = 0;
    virtual void harmed(const Link& link, const Harm& harm, Outcome outcome) = 0;
    virtual void sent(const Link& link, const Handoff& handoff) = 0;
  };

  explicit Tracker(Listener& listener) : listener_(listener) {}

  /// Before an op that updates inputs in place: keeps their old values where those may be needed.
  void prepare(Op& op);

  /// Reads a tensor that no recorded op wrote, the first time that one reads it.
  void inspect(const Op& op, const Operand& tensor);
  /// After an op, once its outputs have their summaries.
  void observe(const Op& op);

  /// `tensor` has become a result. `op` says where, and `by` who took it.
  void reach(const Op& op, const Operand& tensor, Result result, const Name* by);

  /// `tensor` is going to another process.
  void send(const Operand& tensor);

  /// From now on, what overflows in backward is a loss scaler's business.
  void expect_scaled_gradients() { gradients_are_scaled_ = true; }

  /// Ops have gone unseen, so a bad value with no history may have been born in one of them.
  void note_skipped_step() { has_skipped_ = true; }

  /// Whether backward or an optimizer has written a bad value since this was last asked.
  bool take_bad_update() { return std::exchange(bad_update_, false); }

  /// Reports the bad value that the program tested in its last few ops, which may be why it ended,
  /// or the bad losses that kept it from training up to its end.
  void conclude(std::uint64_t last_op,
                const std::function<void(const Link&, const Harm&, Outcome)>& report) const;

  /// Forgets what it has learnt of the program, for a new recording.
  void reset() {
    escaped_nan_ = poison_ = nullptr;
    sparse_arrival_.reset();
    last_test_ = {};
    skips_ = {};
    refused_losses_ = {};
    refusals_ = {};
    gradients_are_scaled_ = bad_update_ = has_skipped_ = has_spoilt_training_ = false;
  }

 private:
  void adopt(const Op& op, const Operand& tensor, const Summary& summary);
  bool is_escaped_nan(const Summary& found) const;
  /// For bad values that no recorded op wrote.
  Lineage presume_lineage(const Op& op, const Operand& tensor, const Summary& summary,
                          Kind kind) const;
  void note_birth(const Op& op, const Lineage& lineage, bool is_first_output);
  bool is_scaled(const Hop& birth) const {
    return gradients_are_scaled_ && birth.place.phase == Phase::backward;
  }
  void note_absorption(const Op& op);
  Lineage decision_in(const Op& op);
  void check_refusal(const Op& op);
  void check_saturation(const Op& op);
  void check_loss_scale(const Op& op);
  std::vector<Strand> explain(const Op& op, const Operand& output);
  void write_outputs(const Op& op);
  void judge(Lineage lineage, const Harm& harm);

  struct Test {
    Lineage lineage;
    Harm harm;
    std::uint64_t op = 0;
  };
  /// The skips in a row that a loss scaler has made at one step.
  struct Skips {
    std::int64_t step = -1;
    double first_inverse_scale = 0;
  };

  /// The bad losses that the program has tested since it last ran backward.
  struct RefusedLosses {
    int count = 0;
    Test first;
  };

  Listener& listener_;
  RefusedLosses refused_losses_;
  Refusals refusals_;
  Test last_test_;
  Skips skips_;
  Lineage escaped_nan_;  ///< The first harmful NaN that left for the host, and may come back.
  Lineage poison_;  ///< The first NaN to spoil training. Any that turns up later is put down to it.
  std::optional<Hop>
      sparse_arrival_;  ///< The latest. Its result is in memory that no op allocated.
  bool has_spoilt_training_ = false;
  bool has_skipped_ = false;
  bool gradients_are_scaled_ = false;
  bool bad_update_ = false;
};

}  // namespace tensorblame
