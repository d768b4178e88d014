#pragma once

#include <memory>
#include <optional>
#include <unordered_map>

#include "analysis/blame/casebook.h"
#include "analysis/blame/verdict.h"
#include "source/stream_writer.h"
#include "tensorblame/recorder.h"

namespace tensorblame {

/// This process's part in one trace. A disk that fails costs one message, and never an exception.
class Recording {
 public:
  Recording(recorder::Settings settings, std::uint64_t ops_before);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  const recorder::Settings& settings() const { return settings_; }
  Casebook& casebook() { return casebook_; }

  void write(StoredOp& op, std::int64_t start);
  void note_unobserved(const Name* what, const Site* site);
  void note_steps();
  void note_handoff(const Link& link, std::uint64_t fingerprint);

  /// Prints a finding that has just done harm, unless it proves harmless. Says whether it is a
  /// fault.
  bool announce(const Finding& finding, bool print);

  void finish();

 private:
  /// The stream is created at the first record, so that processes with no tensors leave nothing.
  template <class Write>
  void with_writer(Write write);

  recorder::Settings settings_;
  std::uint64_t ops_before_;
  std::int64_t clock_origin_ = 0;
  std::unique_ptr<StreamWriter> writer_;
  bool failed_ = false;
  bool has_steps_ = false;
  int faults_printed_ = 0;
  Casebook casebook_;
  std::unordered_map<const Name*, Gap> gaps_;
};

}  // namespace tensorblame
