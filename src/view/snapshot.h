#pragma once

#include <mutex>
#include <stop_token>

#include "analysis/blame/verdict.h"
#include "analysis/check.h"
#include "analysis/flow.h"
#include "view/table.h"

namespace tensorblame::view {

/// A source as it stood when it was opened. It can be asked while it is being read.
class Snapshot {
 public:
  /// A trace has its verdict at once, since that needs none of its ops.
  explicit Snapshot(std::unique_ptr<Source> source);

  /// It never throws: a failure becomes part of the overview.
  void read(const std::stop_token& stop);

  bool is_running() const { return is_running_; }
  void write_overview_fields(JsonWriter& json);
  void answer(JsonWriter& json, const Query& query);
  std::vector<Query> questions_to_embed(bool with_values);

 private:
  void write_tensor(JsonWriter& json, std::size_t row);
  void write_ranks(JsonWriter& json) const;
  std::vector<std::string> curve_names() const;
  const Tensor& values_of(std::size_t row);
  /// Those on the faults' paths first, then those that lead up to them, then the latest.
  std::vector<std::size_t> rows_to_embed() const;

  std::unique_ptr<Source> source_;
  bool is_running_ = false;

  std::mutex mutex_;  ///< It guards all that follows.
  std::optional<Verdict> verdict_;
  Index index_;
  std::vector<LayerFlow> flow_;
  std::optional<CheckResult> check_;
  std::string failure_;
  bool is_read_ = false;
  std::optional<RuleTrial> trial_;
  std::optional<std::pair<std::size_t, Tensor>> loaded_;
};

}  // namespace tensorblame::view
