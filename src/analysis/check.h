// Runs rules over a stored source.
#pragma once

#include <functional>
#include <vector>

#include "source/records.h"
#include "source/source.h"
#include "watch/hit_list.h"
#include "watch/statistics.h"

namespace tensorblame {

/// A tensor whose values a narrower float type could not hold.
struct CastRisk {
  std::string tensor;
  DType dtype = DType::float16;
  bool overflows = false;  ///< Otherwise all of it rounds to zero.
  double abs_max = 0;
};

struct CheckResult {
  static constexpr std::size_t most_hits = 100'000;

  HitList hits{most_hits};
  HitList unchecked{most_hits};
  std::vector<RuleStatus> rules;
  std::vector<CastRisk> casts;
  std::vector<std::pair<std::string, std::string>> skipped;  ///< A name, and why.
  std::vector<std::string> gaps;
  std::uint64_t tensors = 0;
  bool saw_too_little = false;  ///< The trace lacks so much that `why` gives no verdict either.

  /// Adds the result for the next part of the same source.
  void append(const CheckResult& next);

  /// 1 for a hit of a given rule, or of a built-in one at error level. Failing that, 2 if there was
  /// no tensor, too little was recorded, or a given rule could not be checked.
  int exit_status() const;
};

class Watcher;

/// Appends the hits. It loads the values if some rule needs them.
void check_item(Watcher& watcher, Item& item, std::vector<Hit>& hits, SampledUpdate update = {});

/// With no rules given, the built-in ones are used.
CheckResult check(const Source& source, const std::vector<Rule>& rules);

/// The same without what concerns a trace as a whole: its verdict, and the drift of its replicas.
CheckResult check_items(const Source& source, const std::vector<Rule>& rules);

}  // namespace tensorblame
