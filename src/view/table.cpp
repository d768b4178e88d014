#include "view/table.h"

#include <algorithm>

#include "analysis/check.h"
#include "analysis/flow.h"
#include "analysis/selection.h"
#include "report/columns.h"

namespace tensorblame::view {
namespace {

constexpr std::size_t page_size = 100;
constexpr std::size_t most_neighbours = 32;
constexpr std::int64_t time_for_a_turn = 100'000'000;

void write_row_list(JsonWriter& json, const Index& index, std::span<const std::size_t> rows) {
  json.key("rows").array(rows, [&](std::size_t row) {
    json.object([&] {
      write_columns(json, index.item(row));
      json.field("bad", index.rows()[row].is_bad());
    });
  });
}

void write_neighbours(JsonWriter& json, const Index& index, std::span<const std::size_t> rows) {
  json.array(rows.first(std::min(rows.size(), most_neighbours)),
             [&](std::size_t row) { write_reference(json, index, row); });
}

/// Plain words are sought anywhere in the name, op or line. A glob or /expression/ is as in a rule.
std::function<bool(const Item&)> search_filter(const std::string& text) {
  if (text.starts_with('/') || text.find_first_of("*?[") != std::string::npos)
    return make_filter({.names = {text}});
  return [words = to_lower(text)](const Item& item) {
    const std::string all =
        to_lower(fmt::format("{} {} {}:{}", item.name, item.op, item.file, item.line));
    return std::ranges::all_of(split(words, ' '),
                               [&](std::string_view word) { return all.contains(word); });
  };
}

}  // namespace

std::size_t find_row(const Index& index, const Query& query) {
  const std::string name = query.text("name");
  const auto rank = query.integer("rank");
  const auto step = query.integer("step");
  const auto op_index = query.integer("index");
  std::vector<char> fits;
  for (const auto& [item, follower] : index.series())
    fits.push_back((name.empty() || item.name == name) && rank.value_or(item.rank) == item.rank);
  for (std::size_t at = 0; const Index::Row& row : index.rows()) {
    if (fits[row.series] != 0 && step.value_or(row.step) == row.step &&
        (!op_index || index.op_index(at) == *op_index))
      return at;
    ++at;
  }
  throw Error("this tensor is not in the source: the budget may have dropped it");
}

void write_rows(JsonWriter& json, const Index& index, const Query& query) {
  const auto is_found = search_filter(std::string(trim(query.text("search"))));
  const std::string role = query.text("role");
  const std::string module = query.text("layer");
  const auto rank = query.integer("rank");
  std::vector<char> fits;
  for (const auto& [item, follower] : index.series()) {
    fits.push_back(rank.value_or(item.rank) == item.rank &&
                   (role.empty() || role == name(item.role)) &&
                   (module.empty() || layer_of(item) == module) && is_found(item));
  }
  const Ranges steps(query.text("step"), "step");
  const bool only_bad = !query.text("bad").empty();
  const bool by_peak = query.text("sort") == "abs_max";
  const auto offset = static_cast<std::size_t>(
      std::clamp<std::int64_t>(query.integer("offset").value_or(0), 0, INT32_MAX));

  const std::vector<Index::Row>& rows = index.rows();
  const auto comes_first = [&](std::size_t a, std::size_t b) {
    return std::pair(rows[b].peak, a) < std::pair(rows[a].peak, b);
  };
  std::vector<std::size_t> chosen;
  std::size_t total = 0;
  for (std::size_t at = 0; at < rows.size(); ++at) {
    const Index::Row& row = rows[at];
    if (fits[row.series] == 0 || (only_bad && !row.is_bad()) || !steps.contains(row.step)) continue;
    if (!by_peak) {
      if (total >= offset && chosen.size() < page_size) chosen.push_back(at);
    } else if (chosen.size() < offset + page_size) {
      chosen.push_back(at);
      std::ranges::push_heap(chosen, comes_first);
    } else if (row.peak > rows[chosen.front()].peak) {
      std::ranges::pop_heap(chosen, comes_first);
      chosen.back() = at;
      std::ranges::push_heap(chosen, comes_first);
    }
    ++total;
  }
  if (by_peak) std::ranges::sort_heap(chosen, comes_first);
  json.object([&] {
    json.field("total", total);
    write_row_list(json, index,
                   std::span(chosen).subspan(by_peak ? std::min(offset, chosen.size()) : 0));
  });
}

void write_reference(JsonWriter& json, const Index& index, std::size_t row) {
  const Item item = index.item(row);
  json.object([&] {
    for (const std::string_view name : {"name", "rank", "step", "index", "shape", "abs_max"})
      write_column(json, column_named(name), item);
    json.field("bad", index.rows()[row].is_bad());
  });
}

void write_row_fields(JsonWriter& json, const Index& index, std::size_t row) {
  write_columns(json, index.item(row));
  json.field("bad", index.rows()[row].is_bad());
  write_neighbours(json.key("inputs"), index, index.inputs(row));
  write_neighbours(json.key("consumers"), index, index.consumers(row, most_neighbours));
}

Watcher& RuleTrial::watcher_for(const Item& series) {
  const auto [entry, is_new] = watchers_.try_emplace({series.rank, series.attempt},
                                                     Watcher::Options{.builtin_rules = false});
  if (is_new) entry->second.add(rule_);
  return entry->second;
}

void RuleTrial::go_on(const Index& index) {
  while (is_named_.size() < index.series().size())
    is_named_.push_back(rule_.matches(index.series()[is_named_.size()].item.name));
  const std::int64_t deadline = now() + time_for_a_turn;
  std::vector<Hit> hits;
  for (; next_row_ < index.rows().size(); ++next_row_) {
    if (!is_named_[index.rows()[next_row_].series]) continue;
    if (now() > deadline) return;
    Item item = index.item(next_row_);
    hits.clear();
    check_item(watcher_for(item), item, hits);
    if (!hits.empty() && hits[0].error != 0) {
      unchecked_ |= hits[0].error;
      continue;
    }
    ++checks_;
    hits_ += hits.size();
    if (!hits.empty() && hit_rows_.size() < page_size) hit_rows_.push_back(next_row_);
  }
}

void RuleTrial::write(JsonWriter& json, const Index& index) const {
  json.object([&] {
    json.field("total", hits_);
    json.field("checked", checks_);
    json.field("unchecked", only_if(unchecked_ != 0, describe_unchecked(unchecked_)));
    json.field("done", next_row_ == index.rows().size());
    write_row_list(json, index, hit_rows_);
  });
}

}  // namespace tensorblame::view
