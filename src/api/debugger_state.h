#pragma once

#include <deque>
#include <mutex>

#include "tensorblame/debugger.h"
#include "watch/builtin.h"
#include "watch/hit_list.h"
#include "watch/watcher.h"

namespace tensorblame {

struct Debugger::State {
  struct Stop {
    Trigger trigger;
    Action action = Action::flag;
    Callback callback;
  };

  explicit State(const Options& options)
      : options(options),
        watcher({.builtin_rules = options.builtin_rules, .keep_values = options.keep_values}),
        issues(options.max_issues) {}

  /// Lists the hits and runs their breakpoints. Call it without the mutex.
  void report(const std::vector<Hit>& hits, bool may_throw = true);

  const Options options;
  std::atomic<std::int64_t> step = 0;

  std::mutex mutex;  ///< Guards all that follows.
  Watcher watcher;
  GrowthDetector growth;
  HitList issues;
  std::deque<OpTrace> traces;
  std::uint64_t dropped_traces = 0;
  std::uint64_t records = 0;
  std::vector<std::shared_ptr<const Stop>> stops;
  std::optional<Hit> triggered;
};

/// This thread's innermost scope in a debugger, or nothing.
std::string_view current_scope(const Debugger& debugger);

/// `name` under that scope.
std::string scoped(std::string_view scope, std::string_view name);

}  // namespace tensorblame
