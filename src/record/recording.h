#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>

#include "analysis/blame/casebook.h"
#include "analysis/blame/trends.h"
#include "analysis/blame/verdict.h"
#include "analysis/selection.h"
#include "record/keeper.h"
#include "source/stream_writer.h"
#include "tensorblame/recorder.h"
#include "watch/watcher.h"

namespace tensorblame {

/// What all the recordings of a process share.
struct Process {
  std::int64_t rank = -1;  ///< Unless the framework gives it, it is the environment's.
  bool is_fork = false;
  std::int64_t step = 0;
  Trends trends;
};

/// This process's part in one trace. A disk that fails costs one message, and never an exception.
class Recording {
 public:
  Recording(recorder::Settings settings, std::uint64_t ops_before, const Process& process);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  const recorder::Settings& settings() const { return settings_; }
  Casebook& casebook() { return casebook_; }

  bool wants(std::int64_t step) const;
  /// The most bytes of a culprit's inputs that it would keep.
  std::int64_t room_for_inputs() const;

  void prepare(const Op& op);
  void keep_weight(const Operand& weight);
  /// Both write the record, and check the run's rules on it.
  void write(StoredOp& stored, const Op& op);
  void write(const StoredTensor& tensor, const View& values);

  void note_hit(const Hit& hit);
  void note_unobserved(const Name* what, const Site* site, Missed missed = Missed::detail);
  void note_handoff(const Link& link, const Handoff& handoff);
  void note_membership(const Membership& membership);
  void set_flag(bool Progress::* flag);
  void write_progress();

  /// Raises the alarm over a finding that has just done harm, unless it proves harmless.
  void announce(const Finding& finding, const Origin& origin);

  /// The text of the faults and first hits since this was last asked.
  std::string take_alarm() {
    ++alarms_taken_;
    return std::exchange(alarm_, {});
  }
  std::uint64_t alarms_taken() const { return alarms_taken_; }
  bool has_alarm() const { return !alarm_.empty(); }

  void flush();
  void finish();

 private:
  /// The stream is created at the first record, so that processes with no tensors leave nothing.
  template <class Write>
  void with_writer(Write write);

  template <class Keep>
  void with_keeper(Keep keep);
  void watch(std::string_view name, const StoredOutput& value, const View& values, Role role,
             std::int64_t step, const Name* op, const Site* site);
  void write_rule_statuses();
  void write_counts();
  std::int64_t rank() const;
  /// Once for each birth. Returns it in any case.
  Evidence keep_evidence(const Origin& origin);

  recorder::Settings settings_;
  std::uint64_t ops_before_;
  const Process& process_;
  Ranges steps_;
  std::uint64_t latest_index_ = 0;
  std::int64_t input_bytes_ = 0;
  std::set<std::uint64_t> births_with_evidence_;
  std::set<std::uint64_t> groups_;
  std::int64_t clock_origin_ = 0;
  std::unique_ptr<StreamWriter> writer_;
  std::optional<Keeper> keeper_;
  bool failed_ = false;
  bool has_told_of_arrival_ = false;
  Progress flags_;
  std::string alarm_;
  std::uint64_t alarms_taken_ = 0;
  Casebook casebook_;
  std::map<std::pair<const Name*, Missed>, Gap> gaps_;
  Watcher watcher_{{.builtin_rules = false}};
  std::uint64_t tensors_watched_ = 0;
  std::map<std::pair<std::string, bool>, std::uint64_t>
      hits_of_rule_;  ///< By text, and whether checked.
};

}  // namespace tensorblame
