// Tells a checkpoint's weights from the lone numbers that lie outside them, such as a best score so
// far. Those may start as Inf, and get the role of a statistic. It goes by what each number is kept
// with, and never by what it is called.
#pragma once

#include <deque>
#include <set>

#include "formats/readers.h"

namespace tensorblame {

class Sentinels {
 public:
  /// One dict, list or object of a checkpoint.
  struct Table {
    /// It is a state dict, or has a tensor of floats that is not lone.
    bool holds_weights = false;
    bool holds_settings = false;  ///< Some of its entries are not tensors.
  };

  Table& add_table() { return tables_.emplace_back(); }

  /// Notes that `items[index]` is the entry `key` of a table.
  void add(const Items& items, std::size_t index, Table& table, const std::string& key);

  /// Sets the roles, once every tensor has been added.
  void mark(Items& items) const;

 private:
  struct Lone {
    std::size_t index;
    const Table* table;
    std::string key;
  };

  std::deque<Table> tables_;
  std::vector<Lone> lone_;
  std::set<std::string> keys_of_weights_;
};

}  // namespace tensorblame
