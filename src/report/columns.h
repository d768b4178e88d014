// The facts about a tensor that `stats` and `show` report, each defined once for JSON, CSV and
// sorting.
#pragma once

#include <span>
#include <string_view>
#include <variant>

#include "report/json.h"
#include "source/source.h"

namespace tensorblame {

/// Empty where the source does not know it, or it does not exist.
using Cell = std::variant<std::monostate, std::int64_t, double, std::string_view, const Dims*>;

struct Column {
  enum class Type : std::uint8_t { text, integer, real };

  std::string_view name;
  Type type;
  Cell (*of)(const Item&);  ///< The item must have its summary.
};

std::span<const Column> all_columns();

/// Throws, with a suggestion, if there is none of that name.
const Column& column_named(std::string_view name);

/// "-" for an empty cell.
std::string cell_text(const Cell& cell);

void write_column(JsonWriter& json, const Column& column, const Item& item);
void write_columns(JsonWriter& json, const Item& item);

}  // namespace tensorblame
