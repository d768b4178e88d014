#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "source/encoder.h"
#include "source/source.h"

namespace tensorblame::view {

/// A source's items in memory, at about 100 bytes each. What a query scans is in `rows`, and the
/// rest of an item is unpacked when it is asked for.
class Index {
 public:
  /// What the items of one op's output on one line, or of one named tensor, have in common.
  struct Series {
    Item item;
    std::uint32_t follower = 0;  ///< The series that came next last time, and so likely will again.
  };

  enum Mark : std::uint8_t { has_nan = 1, has_inf = 2, has_mask = 4 };

  struct Row {
    std::uint32_t series = 0;
    std::int32_t step = -1;
    float peak = 0;  ///< The largest finite magnitude.
    std::uint8_t marks = 0;

    bool is_bad() const { return (marks & (has_nan | has_inf)) != 0; }
  };

  void reserve(std::size_t items);
  /// The item must have its summary.
  void add(const Item& item);

  const std::vector<Series>& series() const { return series_; }
  const std::vector<Row>& rows() const { return rows_; }
  const Item& series_of(std::size_t row) const { return series_[rows_[row].series].item; }

  /// Without its id and inputs. `index` is its position if the source gave it none.
  Item item(std::size_t row) const;
  Summary summary(std::size_t row) const;
  std::int64_t op_index(std::size_t row) const { return op_indices_[row]; }

  std::vector<std::size_t> inputs(std::size_t row) const;
  std::vector<std::size_t> consumers(std::size_t row, std::size_t most) const;

 private:
  std::uint32_t find_series(const Item& item);
  StoredOutput unpack(std::size_t row) const;
  std::span<const std::uint64_t> input_ids(std::size_t row) const;

  std::vector<Series> series_;
  std::unordered_map<std::string, std::uint32_t> series_by_key_;
  std::string key_;
  std::vector<Row> rows_;
  std::vector<std::int64_t> op_indices_;
  std::vector<std::uint64_t> ids_;
  std::vector<std::uint64_t> input_ids_;
  std::vector<std::size_t> input_ends_;
  std::vector<std::byte> packed_;
  std::vector<std::size_t> packed_starts_;
  std::unordered_map<std::size_t, std::shared_ptr<const Values>> values_;
  std::vector<std::pair<std::size_t, double>> update_ratios_;  ///< By row, where they are exact.
  Encoder encoder_;
};

}  // namespace tensorblame::view
