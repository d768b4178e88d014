// The rows of the op table, and how the page names one.
#pragma once

#include "view/index.h"
#include "view/query.h"
#include "watch/watcher.h"

namespace tensorblame::view {

/// The first row with the query's `name`, `rank`, `step` and `index`, as far as it gives them.
/// Throws if there is none.
std::size_t find_row(const Index& index, const Query& query);

/// A page of the rows that pass the query's filters.
void write_rows(JsonWriter& json, const Index& index, const Query& query);

/// Enough of a row to show a link to it.
void write_reference(JsonWriter& json, const Index& index, std::size_t row);

/// A row's columns, with its inputs and consumers.
void write_row_fields(JsonWriter& json, const Index& index, std::size_t row);

/// A rule that is tried on the rows a little at a time, so that no answer is long in coming.
class RuleTrial {
 public:
  explicit RuleTrial(std::string text) : text_(std::move(text)), rule_(Rule::parse(text_)) {}

  const std::string& text() const { return text_; }
  void go_on(const Index& index);
  void write(JsonWriter& json, const Index& index) const;

 private:
  Watcher& watcher_for(const Item& series);

  std::string text_;
  Rule rule_;
  std::map<std::pair<std::int64_t, std::int64_t>, Watcher> watchers_;
  std::vector<bool> is_named_;  ///< By series.
  std::size_t next_row_ = 0;
  std::vector<std::size_t> hit_rows_;
  std::uint64_t hits_ = 0;
  std::uint64_t checks_ = 0;
  unsigned unchecked_ = 0;
};

}  // namespace tensorblame::view
