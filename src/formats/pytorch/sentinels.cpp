#include "formats/pytorch/sentinels.h"

namespace tensorblame {

void Sentinels::add(const Items& items, std::size_t index, Table& table, const std::string& key) {
  const Item& item = items[index];
  if (item.values == nullptr || !can_be_non_finite(item.dtype)) return;
  if (element_count(item.shape) == 1) return lone_.push_back({index, &table, key});
  table.holds_weights = true;
  // A position in a list says nothing of what is there.
  if (!parse_integer(key)) keys_of_weights_.insert(key);
}

void Sentinels::mark(Items& items) const {
  const bool has_weights = std::ranges::any_of(tables_, &Table::holds_weights);
  for (const auto& [index, table, key] : lone_) {
    // An optimizer keeps the moments of a lone weight under the same keys as those of the others.
    if (table->holds_weights || keys_of_weights_.contains(key)) continue;
    // If the file has no other weights, a table of nothing but tensors must be them.
    if (has_weights || table->holds_settings) items[index].role = Role::statistic;
  }
}

}  // namespace tensorblame
