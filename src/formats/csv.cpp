#include "formats/csv.h"

#include <fmt/ranges.h>

#include <charconv>

#include "formats/input.h"
#include "source/file.h"
#include "tensor/words.h"

namespace tensorblame {

CsvTable::CsvTable(std::filesystem::path path) : path_(std::move(path)) {
  const std::string text = read_text_file(path_, largest_header);
  const auto uses = [&](char separator) { return std::ranges::count(text, separator); };
  const char separator = std::ranges::max({',', ';', '\t'}, {}, uses);
  rows_.emplace_back(1);
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"' && !(quoted && text[i + 1] == '"')) {
      quoted = !quoted;
    } else if (c == '\n' && !quoted) {
      rows_.emplace_back(1);
    } else if (c == separator && !quoted) {
      rows_.back().emplace_back();
    } else {
      rows_.back().back() += c;
      i += c == '"' ? 1 : 0;
    }
  }
  for (auto& row : rows_) {
    for (std::string& cell : row) cell = std::string(trim(cell));
  }
}

void CsvTable::for_each(std::initializer_list<std::string_view> required,
                        const std::function<void(const Row&)>& visit) const {
  Row row;
  row.table_ = this;
  const std::vector<std::string>* header = nullptr;
  for (; row.index_ < rows_.size(); ++row.index_) {
    const auto& cells = rows_[row.index_];
    if (header == nullptr) {
      row.columns_.clear();
      for (std::size_t i = 0; i < cells.size(); ++i) row.columns_[to_lower(cells[i])] = i;
      if (std::ranges::all_of(required, [&](auto name) { return row.columns_.contains(name); }))
        header = &cells;
    } else if (cells != *header && !std::ranges::all_of(cells, &std::string::empty)) {
      if (std::ranges::any_of(required, [&](auto name) { return row[name].empty(); })) {
        throw Error(
            fmt::format("{}:{}: this row lacks one of {}; the file is truncated, or was edited",
                        path_.string(), row.index_ + 1, fmt::join(std::span(required), ", ")));
      }
      visit(row);
    }
  }
  if (header == nullptr)
    throw Error(fmt::format("{}: no row names the columns {}", path_.string(),
                            fmt::join(std::span(required), ", ")));
}

std::string_view CsvTable::Row::operator[](std::string_view column) const {
  const auto found = columns_.find(column);
  const auto& cells = table_->rows_[index_];
  return found != columns_.end() && found->second < cells.size()
             ? std::string_view(cells[found->second])
             : "";
}

double CsvTable::Row::number(std::string_view column) const {
  const std::string_view text = (*this)[column];
  double value = Summary::none;
  if (text.empty() || text == "null" ||
      std::from_chars(text.data(), text.data() + text.size(), value).ptr ==
          text.data() + text.size())
    return value;
  throw Error(fmt::format("{}:{}: `{}` is \"{}\", which is not a number written as in 1234.5",
                          table_->path_.string(), index_ + 1, column, text));
}

}  // namespace tensorblame
