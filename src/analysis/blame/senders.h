#pragma once

#include <map>
#include <set>
#include <vector>

#include "analysis/blame/verdict.h"

namespace tensorblame {

/// Follows bad values back to the process that computed them: from rank to rank by each transfer's
/// place in its group's sequence, and to data loaders by content.
class Senders {
 public:
  explicit Senders(const Trace& trace);

  /// If another process sent what `entry` blames, blames that process's op instead, and judges the
  /// outcome anew. Settles `Outcome::fault_if_traced` either way.
  void follow(Entry& entry) const;

 private:
  struct Sent {
    const Stream* stream = nullptr;
    const Handoff* handoff = nullptr;

    const Finding& finding() const { return stream->findings.at(handoff->finding); }
  };
  using Sends = std::vector<Sent>;

  /// Returns whether any sender expected the value to be bad.
  bool follow_birth(Entry& entry) const;
  Sent from_rank(const Entry& entry) const;
  Sent from_worker(const Finding& finding) const;
  bool has_all_senders(const Entry& entry) const;

  std::map<std::pair<std::uint64_t, std::uint64_t>, Sends>
      collectives_;                                                   ///< By group and sequence.
  std::map<std::pair<std::uint64_t, std::int64_t>, Sends> messages_;  ///< By group and receiver.
  std::map<std::uint64_t, Sends> standing_;                           ///< By group.
  std::map<std::uint64_t, Sends> batches_;                            ///< By fingerprint.
  std::map<std::uint64_t, std::set<std::int64_t>> members_;
  bool has_lost_records_;
};

}  // namespace tensorblame
