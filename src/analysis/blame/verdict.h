#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "source/trace.h"

namespace tensorblame {

/// A finding, and the process that it is about.
struct Entry {
  Finding finding;
  std::int64_t pid = 0;
  std::int64_t rank = -1;
  bool has_steps = false;
  std::string directory;  ///< The process's working directory, against which paths are shortened.
  const Stream* stream = nullptr;
  const Evidence* evidence = nullptr;
  bool has_crossed = false;  ///< It did its harm on another rank than the one that it was born on.
  bool is_untraced = false;  ///< It came from a rank that is not in the trace.
  std::set<std::int64_t> ranks;   ///< All on which it was born.
  std::set<std::int64_t> spread;  ///< The others on which it did harm.

  /// Says that the birth is in this stream.
  void move_to(const Stream& birthplace);
};

struct Unobserved {
  std::string what;
  const Site* site = nullptr;
  std::int64_t times = 0;
  std::string directory;
};

/// The answer to `why`.
struct Verdict {
  std::shared_ptr<const Trace> trace;  ///< Owns the names and sites.
  std::vector<Entry> faults;           ///< Earliest first.
  std::vector<Entry> harmless;
  std::vector<Unobserved> unobserved;
  std::vector<Hit> hits;  ///< Those that count as a fault does.
  std::vector<RuleStatus> rules;
  std::uint64_t ops = 0;
  bool counts_tensors = false;  ///< In `ops`, for a source that is not a trace.
  std::uint64_t ops_dropped = 0;
  std::uint64_t ops_missed = 0;  ///< They ran on tensors that could not be read.
  bool running = false;
  bool died = false;        ///< The launcher was killed, so how the program ended is not known.
  std::int64_t signal = 0;  ///< The one that killed the program.
  bool failed = false;
  std::vector<const Stream*> dead;  ///< The processes that were killed or crashed.
  bool incomplete = false;          ///< So much was lost or unseen that it may well hold a fault.

  /// 0 for nothing found, 1 for a fault or hit, and 2 if too little was seen to say.
  int exit_status() const;
};

/// Merges the entries that are about the same op and line, and puts the earliest first.
void order_findings(Verdict& verdict);

Verdict make_verdict(std::shared_ptr<const Trace> trace);

}  // namespace tensorblame
