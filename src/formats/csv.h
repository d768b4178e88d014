#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace tensorblame {

/// A CSV file whose cells are separated by commas, semicolons or tabs.
class CsvTable {
 public:
  class Row {
   public:
    /// By the column's name in lower case. Empty if there is no such column.
    std::string_view operator[](std::string_view column) const;

    /// NaN if the cell is empty or "null". Throws if it is anything else that is not a number.
    double number(std::string_view column) const;

   private:
    friend class CsvTable;
    const CsvTable* table_ = nullptr;
    std::map<std::string, std::size_t, std::less<>> columns_;
    std::size_t index_ = 0;
  };

  explicit CsvTable(std::filesystem::path path);

  std::vector<std::vector<std::string>> all_rows() && { return std::move(rows_); }

  /// Visits the rows below the first that names all the `required` columns, except blank ones.
  void for_each(std::initializer_list<std::string_view> required,
                const std::function<void(const Row&)>& visit) const;

 private:
  std::filesystem::path path_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace tensorblame
