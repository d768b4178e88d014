#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "source/records.h"
#include "watch/condition.h"

namespace tensorblame {

/// The one engine that checks rules, live or over a stored source. It is not thread-safe.
///
/// Patterns are matched once for each name, so a rule costs nothing on tensors that it does not
/// name.
class Watcher {
 public:
  struct Options {
    bool builtin_rules = true;
    bool keep_values = false;  ///< Of every tensor, and not only where a rule needs them.
    std::int64_t kept_bytes_limit = std::int64_t{4} << 30;
  };

  /// A tensor as it was last seen.
  struct Memory {
    bool exists = false;
    bool was_too_large = false;
    DType dtype = DType::float32;
    Role role = Role::activation;
    std::int64_t step = 0;
    Dims shape;
    Summary summary;
    std::optional<Tensor> values;
  };

  explicit Watcher(Options options) : options_(options) {}

  RuleId add(Rule rule);
  bool remove(RuleId id);
  std::vector<RuleStatus> statuses() const;

  /// Whether some rule names this tensor.
  bool matches(std::string_view tensor) { return !track_of(tensor).rules.empty(); }

  /// Whether some rule for this name reads more than the summary.
  bool needs_values(std::string_view tensor);

  /// Whether some rule for this name compares it with its previous step.
  bool needs_previous_values(std::string_view tensor) {
    return track_of(tensor).needs == Statistic::Needs::previous_values;
  }

  /// Appends any hits. A built-in one below error is not repeated until the tensor has been fine.
  void check(const Observation& tensor, std::vector<Hit>& hits, SampledUpdate update = {});

  /// Null for a name that was never checked.
  const Memory* latest(std::string_view tensor) const;

  /// The bytes of all named tensors, each at its latest size.
  std::int64_t named_bytes() const { return named_bytes_; }

  /// Checks of names past the limit, which are made with no memory of earlier ones.
  std::uint64_t forgotten() const { return forgotten_; }

  void forget_tensors();

 private:
  static constexpr std::size_t most_names = 1 << 18;

  struct Watched {
    Rule rule;
    Statistic::Needs needs;
    RuleStatus status;
  };
  struct Track {
    std::uint32_t rules_version = 0;
    std::uint32_t builtins_holding = 0;
    Statistic::Needs needs = Statistic::Needs::summary;
    std::vector<std::uint32_t> rules;  ///< Indices into `rules_`.
    Memory latest;
    std::unique_ptr<Memory> previous_step;
  };
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)
  };

  Track& track_of(std::string_view tensor);
  void check_builtins(const Observation& tensor, Track& track, std::vector<Hit>& hits) const;
  void check_consistency(const Observation& tensor, const Track& track,
                         std::vector<Hit>& hits) const;
  void remember(const Observation& tensor, Track& track);
  void drop_values(Memory& memory);

  Options options_;
  std::vector<Watched> rules_;
  RuleId next_id_ = 1;
  std::uint32_t rules_version_ = 1;
  std::unordered_map<std::string, Track, Hash, std::equal_to<>> tracks_;
  Track overflow_;
  std::vector<MeasuredStatistic> measured_;
  std::int64_t named_bytes_ = 0;
  std::int64_t kept_bytes_ = 0;
  std::uint64_t forgotten_ = 0;
};

}  // namespace tensorblame
