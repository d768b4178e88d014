#pragma once

#include <functional>
#include <map>
#include <tuple>

#include "analysis/blame/lineage.h"

namespace tensorblame {

/// Those lines of a site's file that exist. They are read while the program runs: the file may have
/// changed by the time that someone asks why, and a trace must not choose which files its reader
/// opens.
std::vector<std::string> source_lines(const Site* site, std::uint32_t first, std::uint32_t last);

/// Gathers the births of one cause, op and line into one finding, so that a mask written on every
/// step of a long run takes one entry.
class Casebook {
 public:
  /// Whether to quote source files. The paths in a dump are not ours to open.
  enum class Lines : std::uint8_t { read, unread };

  /// `publish` gets each finding when it is new, when it changes, and as its count doubles.
  explicit Casebook(std::function<void(const Finding&)> publish, Lines lines = Lines::read)
      : publish_(std::move(publish)), lines_(lines) {}

  void born(const Origin& origin);
  void absorbed(const Origin& origin, const Name* by);

  /// Returns the finding if it has only now stopped being harmless.
  const Finding* harmed(const Link& link, const Harm& harm, Outcome outcome);

  /// Completes a handoff with the finding that holds the value's path. Returns nothing once its
  /// line has sent too many.
  std::optional<Handoff> sent(const Link& link, Handoff handoff);

  /// Publishes the counts that have changed.
  void flush();

 private:
  struct Case {
    Finding finding;
    std::uint64_t last_harmful_birth = 0;
    bool changed = false;
  };
  using Key = std::tuple<const Name*, const Site*, const Site*, const Name*, Cause, bool>;

  /// What one op and line has sent to other processes.
  struct Sender {
    std::map<std::uint64_t, std::uint32_t> findings;  ///< By the index of the birth.
    std::map<std::tuple<std::uint64_t, std::uint64_t, std::uint32_t, std::int64_t, Kind>,
             std::uint64_t>
        handoffs;  ///< How many went each way.
  };

  static Key key_of(const Origin& origin);
  Case& case_of(const Origin& origin);
  std::string source_text(const Site* site) const;
  void describe(Finding& finding, const Link& link) const;
  bool follows_from_a_fault(const Hop& birth) const;
  void count(Case& entry, std::int64_t step);
  void publish(Case& entry);

  std::function<void(const Finding&)> publish_;
  Lines lines_;
  std::map<Key, Case> cases_;
  std::map<std::pair<Key, bool>, Sender> senders_;
  std::uint32_t findings_ = 0;
};

}  // namespace tensorblame
