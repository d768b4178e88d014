#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "source/decoder.h"

namespace tensorblame {

/// What to call on each kind of record in the op log. Any may be empty.
struct OpVisitors {
  std::function<void(const StoredOp&)> op;
  std::function<void(const StoredTensor&)> tensor;
  std::function<void(const KeptTensor&)> kept;
  std::function<void(const StoredCall&)> call;
};

/// One process's part of a trace: its journal in memory, and its ops on demand.
struct Stream {
  std::filesystem::path folder;
  StoredSymbols symbols;
  Start start;
  Progress progress;
  std::optional<End> end;
  bool running = false;
  std::int64_t attempt = 0;   ///< How many processes had its rank before it.
  std::int64_t attempts = 1;  ///< How many had it in all.
  std::map<std::uint32_t, Finding> findings;
  std::map<std::uint64_t, Evidence> evidence;  ///< By the index of the op.
  std::map<std::uint32_t, Gap> gaps;
  std::vector<Handoff> handoffs;
  std::map<std::uint64_t, Membership> groups;
  std::vector<Hit> hits;
  std::map<RuleId, RuleStatus> rules;
  std::int64_t damaged_blocks = 0;  ///< In the journal.

  // From the end of the op log.
  std::uint64_t ops = 0;  ///< Dropped ones included.
  std::uint64_t ops_dropped = 0;
  std::int64_t last_step = 0;

  /// Visits the ops that were kept, in order. Returns the number of damaged blocks among them.
  std::int64_t for_each_op(const OpVisitors& visit) const;
};

/// A recorded run, which may still be running or may have been killed.
struct Trace {
  std::vector<std::unique_ptr<const Stream>> streams;  ///< By rank, and then oldest first.
  std::vector<std::string> notices;  ///< Left by processes that could not record at all.

  /// Several folders are the nodes of one run.
  static Trace open(std::span<const std::filesystem::path> folders);
  static Trace open(const std::filesystem::path& folder) { return open({&folder, 1}); }
};

/// The streams of the launchers alone.
std::vector<std::unique_ptr<Stream>> read_launches(const std::filesystem::path& folder);

}  // namespace tensorblame
