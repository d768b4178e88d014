// What a process's recorder knows, and the one lock on it.
#pragma once

#include <functional>
#include <list>

#include "analysis/blame/tracker.h"
#include "kernels/float_mode.h"
#include "record/alarm.h"
#include "record/arrivals.h"
#include "record/device_queue.h"
#include "record/recording.h"
#include "record/weight_samples.h"
#include "tensorblame/fork_safe_mutex.h"
#include "watch/builtin.h"

namespace tensorblame::recorder {

/// Everything that the lock guards. Tensors are summarised before it is taken.
class State : Tracker::Listener {
 public:
  void add_recording(const Settings& settings);
  void finish_if(const std::function<bool(const Recording&)>& is_chosen);
  void complete_step();
  /// Once the op has its index and its outputs have their summaries.
  void finish_op(Op& op, std::uint32_t thread);
  Alarm take_alarm();
  /// A forked child leaves its parent's streams alone, and starts its own.
  void restart_in_child();

  std::list<Recording> recordings;
  Tracker tracker{*this};
  std::uint64_t ops = 0;
  Process process;
  std::int64_t& step = process.step;
  bool has_steps = false;
  Sequences sequences;
  WeightSamples samples;
  GrowthDetector growth;
  DeviceQueue queue;

 private:
  void born(Origin& origin, const Op& op) override;
  void absorbed(const Origin& origin, const Name* by) override;
  void harmed(const Link& link, const Harm& harm, Outcome outcome) override;
  void sent(const Link& link, const Handoff& handoff) override;

  /// A step that one recording wants goes into all of them.
  void begin_step();
  void store(const Op& op, std::uint32_t thread);

  StoredOp stored_;
};

/// Locks the state for a scope.
class Locked {
 public:
  Locked() : state_(instance()), lock_(fork_safe_mutex<State>()) {}
  State* operator->() const { return &state_; }

  /// Records the queued ops that are ready, or with `wait`, as many of them as `enough` asks for.
  void drain(bool wait, const std::function<bool()>& enough = {});

  /// Ends the scope early, and acts on any fault or hit. That may run a debugger for any time.
  void unlock_and_respond(const Site* site, std::span<const Operand> inputs,
                          std::span<const Operand> outputs = {});

 private:
  static State& instance();

  State& state_;
  std::unique_lock<LightMutex> lock_;
  IeeeScope ieee_;
};

}  // namespace tensorblame::recorder
