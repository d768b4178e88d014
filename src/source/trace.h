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
  std::map<std::uint32_t, Finding> findings;
  std::map<std::uint32_t, Gap> gaps;
  std::vector<Handoff> handoffs;
  std::vector<Hit> hits;
  std::map<RuleId, RuleStatus> rules;
  std::int64_t damaged_blocks = 0;  ///< In the journal.

  /// How many ops were recorded, dropped ones included. It reads only the end of the log.
  std::uint64_t count_ops() const;

  /// Visits the ops that were kept, in order. Returns the number of damaged blocks among them.
  std::int64_t for_each_op(const OpVisitors& visit) const;
};

/// A recorded run, which may still be running or may have been killed.
struct Trace {
  std::filesystem::path folder;
  std::vector<std::unique_ptr<const Stream>> streams;  ///< Oldest first.
  std::vector<std::string> notices;  ///< Left by processes that could not record at all.

  static Trace open(const std::filesystem::path& folder);
};

}  // namespace tensorblame
