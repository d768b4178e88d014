#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "source/records.h"

namespace tensorblame {

/// Remembers the largest magnitude of each named tensor and forward op, step by step, to tell at a
/// fault which had been growing. Old steps are thinned, so memory grows with the log of their
/// number.
class Trends {
 public:
  void add(const StoredOp& op);
  void add(const StoredTensor& tensor);
  void end_step(std::int64_t step);

  /// The few that best tell the story of a birth, earliest first. `step` is the one in progress.
  std::vector<Trend> run_up(const Hop& birth, std::int64_t step) const;

 private:
  using Key = std::tuple<const Name*, const Site*, const Site*, const Name*, const Name*>;
  struct Series {
    Key key;
    std::uint32_t follower = 0;  ///< The series that came next last time, and so likely will again.
    Role role = Role::activation;
    bool is_op = false;
  };
  struct Row {
    std::uint64_t number;
    std::int64_t step;
    std::vector<float> peaks;
  };

  void add(const Series& series, const Summary& summary);

  std::vector<Series> series_;
  std::map<Key, std::uint32_t> index_;
  std::uint32_t latest_ = 0;
  std::vector<float> peaks_;  ///< Of the step in progress, by series. 0 if it has none.
  std::vector<Row> rows_;
};

}  // namespace tensorblame
