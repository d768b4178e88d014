#include "report/stats_report.h"

#include <fmt/format.h>

#include <deque>

#include "report/columns.h"
#include "source/read_ahead.h"

namespace tensorblame {
namespace {

using Write = std::function<void(std::string_view)>;
using Visit = std::function<void(Item&)>;

/// The source's tensors, summarised and in the order asked for.
class StatsRows {
 public:
  StatsRows(const Source& source, const StatsStyle& style)
      : source_(source),
        key_(style.sort_by.empty() ? nullptr : &column_named(style.sort_by)),
        descending_(style.descending) {}

  void for_each(const Visit& visit) {
    std::deque<Item> kept;
    gaps = for_each_summarized(source_, [&](Item& item) {
      if (!item.skipped.empty()) return void(skipped.emplace_back(item.name, item.skipped));
      ++count;
      item.summarize();
      key_ != nullptr ? void(kept.push_back(std::move(item))) : visit(item);
    });
    std::vector<std::pair<Cell, Item*>> order;
    order.reserve(kept.size());
    for (Item& item : kept) {
      const Cell key = key_->of(item);
      order.emplace_back(std::holds_alternative<const Dims*>(key) ? item.summary->count : key,
                         &item);
    }
    std::ranges::stable_sort(order, [&](const auto& a, const auto& b) {
      if (a.first.index() != b.first.index())
        return a.first.index() > b.first.index();  // Empty ones last.
      return descending_ ? b.first < a.first : a.first < b.first;
    });
    for (const auto& [key, item] : order) visit(*item);
  }

  std::uint64_t count = 0;
  Skipped skipped;
  std::vector<std::string> gaps;

 private:
  const Source& source_;
  const Column* key_;
  bool descending_;
};

void write_json(StatsRows& rows, const Write& write) {
  JsonWriter json;
  json.object([&] {
    json.key("tensors").array([&] {
      rows.for_each([&](const Item& item) {
        json.object([&] { write_columns(json, item); });
        if (json.size() > 1 << 20) write(json.take());
      });
    });
    write_omissions(json, rows.skipped, rows.gaps);
  });
  write(json.str());
}

std::string csv_cell(const Cell& cell) {
  if (const auto* number = std::get_if<double>(&cell)) return fmt::to_string(*number);
  if (cell.index() == 0) return {};
  const std::string text = cell_text(cell);
  if (std::holds_alternative<std::int64_t>(cell)) return std::string(text);
  // A spreadsheet would run a name that starts as a formula does.
  std::string quoted = text.find_first_of("=+-@") == 0 ? "\"'" : "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

void write_csv(StatsRows& rows, const Write& write) {
  std::string text;
  const auto add_row = [&](auto cell_of) {
    for (const Column& column : all_columns()) text.append(cell_of(column)).push_back(',');
    text.back() = '\n';
    if (text.size() > 1 << 20) write(std::exchange(text, {}));
  };
  add_row([](const Column& column) { return column.name; });
  rows.for_each([&](const Item& item) {
    add_row([&](const Column& column) { return csv_cell(column.of(item)); });
  });
  write(text);
  write_to_stderr(omission_lines(rows.skipped, rows.gaps));  // A table has no place for them.
}

std::string sparkline(const Item& item) {
  if (item.values == nullptr || !(item.summary->min < item.summary->max)) return {};
  Histogram histogram(*item.summary, 10);
  for (const double value : item.values->sample()) histogram.add(value);
  constexpr std::array<std::string_view, 9> bars{" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  const std::int64_t tallest = std::max<std::int64_t>(std::ranges::max(histogram.counts()), 1);
  std::string line;
  for (const std::int64_t count : histogram.counts())
    line += bars.at((8 * count + tallest - 1) / tallest);
  return line;
}

void write_text(StatsRows& rows, bool colour, const Write& write) {
  std::vector<const Column*> shown;
  for (const std::string_view name : {"name", "rank", "step", "dtype", "shape", "non_finite",
                                      "zero", "min", "max", "mean", "std"}) {
    shown.push_back(&column_named(name));
  }
  std::vector<std::vector<std::string>> cells;
  std::vector<bool> is_bad;
  std::uint64_t bad = 0;
  // A long trace is printed a page at a time, so that memory stays flat.
  const auto flush = [&] {
    auto& header = *cells.emplace(cells.begin());
    for (const Column* column : shown) header.emplace_back(column->name);
    header.emplace_back();
    for (std::size_t column = shown.size(); column-- > 0;) {
      if (!std::all_of(cells.begin() + 1, cells.end(),
                       [&](auto& row) { return row[column] == "-"; }))
        continue;
      for (auto& row : cells) row.erase(row.begin() + static_cast<std::ptrdiff_t>(column));
    }
    std::string text;
    const auto lines = align_columns(cells);
    for (std::size_t i = 0; i < lines.size(); ++i) {
      const std::string_view style = !colour         ? ""
                                     : i == 0        ? "\x1b[1m"
                                     : is_bad[i - 1] ? "\x1b[31m"
                                                     : "";
      text += fmt::format("{}{}{}\n", style, lines[i], style.empty() ? "" : "\x1b[0m");
    }
    write(text);
    cells.clear();
    is_bad.clear();
  };
  rows.for_each([&](const Item& item) {
    auto& row = cells.emplace_back();
    for (const Column* column : shown) row.push_back(cell_text(column->of(item)));
    row.push_back(sparkline(item));
    is_bad.push_back(item.summary->non_finite() > 0);
    bad += is_bad.back() ? 1 : 0;
    if (cells.size() == 5000) flush();
  });
  if (!cells.empty()) flush();
  write(fmt::format("{}{}, {} with NaN or Inf\n", omission_lines(rows.skipped, rows.gaps),
                    counted(rows.count, "tensor"), bad));
}

}  // namespace

std::uint64_t write_stats(const Source& source, const StatsStyle& style, const Write& write) {
  StatsRows rows(source, style);
  switch (style.format) {
    case StatsStyle::Format::json: write_json(rows, write); break;
    case StatsStyle::Format::csv: write_csv(rows, write); break;
    default: write_text(rows, style.colour, write);
  }
  return rows.count;
}

}  // namespace tensorblame
