#include "report/columns.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tensorblame {
namespace {

Cell when(bool known, Cell cell) { return known ? cell : Cell(); }

template <auto Get>
Cell bad_count(const Item& x) {
  return when(x.known.kinds, std::invoke(Get, *x.summary));
}

template <auto Get>
Cell sign_count(const Item& x) {
  return when(x.summary->zero >= 0, std::invoke(Get, *x.summary));
}

template <auto Get>
Cell moment(const Item& x) {
  const double value = std::invoke(Get, *x.summary);
  return when(!std::isnan(value), value);
}

template <auto Field>
Cell text(const Item& x) {
  return when(!(x.*Field).empty(), x.*Field);
}

constexpr auto columns = std::to_array<Column>({
    {"name", Column::Type::text, [](const Item& x) { return Cell(x.name); }},
    {"dtype", Column::Type::text, [](const Item& x) { return when(x.known.dtype, x.type_name()); }},
    {"shape", Column::Type::text, [](const Item& x) { return when(x.known.shape, &x.shape); }},
    {"step", Column::Type::integer, [](const Item& x) { return when(x.step >= 0, x.step); }},
    {"rank", Column::Type::integer, [](const Item& x) { return when(x.rank >= 0, x.rank); }},
    {"count", Column::Type::integer,
     [](const Item& x) { return when(x.known.count, x.summary->count); }},
    {"non_finite", Column::Type::integer,
     [](const Item& x) { return when(x.known.health, x.summary->non_finite()); }},
    {"nan", Column::Type::integer, bad_count<&Summary::nan>},
    {"pos_inf", Column::Type::integer, bad_count<&Summary::pos_inf>},
    {"neg_inf", Column::Type::integer, bad_count<&Summary::neg_inf>},
    {"zero", Column::Type::integer, sign_count<&Summary::zero>},
    {"negative", Column::Type::integer, sign_count<&Summary::negative>},
    {"positive", Column::Type::integer, sign_count<&Summary::positive>},
    {"first_bad", Column::Type::integer,
     [](const Item& x) { return when(x.summary->first_bad >= 0, x.summary->first_bad); }},
    {"min", Column::Type::real, moment<&Summary::min>},
    {"max", Column::Type::real, moment<&Summary::max>},
    {"mean", Column::Type::real, moment<&Summary::mean>},
    {"std", Column::Type::real, moment<&Summary::std>},
    {"abs_mean", Column::Type::real, moment<&Summary::abs_mean>},
    {"abs_min", Column::Type::real, moment<&Summary::abs_min>},
    {"abs_max", Column::Type::real, moment<&Summary::abs_max>},
    {"norm", Column::Type::real, moment<&Summary::norm>},
    {"op", Column::Type::text, text<&Item::op>},
    {"module", Column::Type::text, text<&Item::module>},
    {"file", Column::Type::text, text<&Item::file>},
    {"line", Column::Type::integer,
     [](const Item& x) { return when(x.line > 0, std::int64_t{x.line}); }},
    {"role", Column::Type::text, [](const Item& x) { return Cell(name(x.role)); }},
    {"attempt", Column::Type::integer, [](const Item& x) { return when(x.rank >= 0, x.attempt); }},
    {"index", Column::Type::integer, [](const Item& x) { return when(x.index > 0, x.index); }},
});

}  // namespace

std::span<const Column> all_columns() { return columns; }

const Column& column_named(std::string_view name) {
  const auto* found = std::ranges::find(columns, name, &Column::name);
  if (found != columns.end()) return *found;
  std::array<std::string_view, columns.size()> names;
  std::ranges::transform(columns, names.begin(), &Column::name);
  throw Error(fmt::format("there is no column {}; there are: {}", name, fmt::join(names, ", ")));
}

std::string cell_text(const Cell& cell) {
  if (const auto* count = std::get_if<std::int64_t>(&cell)) return std::to_string(*count);
  if (const auto* number = std::get_if<double>(&cell)) return fmt::format("{:.4g}", *number);
  if (const auto* words = std::get_if<std::string_view>(&cell)) return printable(*words);
  if (const auto* shape = std::get_if<const Dims*>(&cell)) return format_shape(**shape);
  return "-";
}

void write_column(JsonWriter& json, const Column& column, const Item& item) {
  const auto write = [&]<class T>(const T& value) {
    if constexpr (std::is_same_v<T, std::monostate>) {
      json.field(column.name, std::nullopt);
    } else {
      json.field(column.name, value);
    }
  };
  std::visit(write, column.of(item));
}

void write_columns(JsonWriter& json, const Item& item) {
  for (const Column& column : columns) write_column(json, column, item);
}

}  // namespace tensorblame
