#include <fmt/format.h>
#include <fmt/ranges.h>

#include "kernels/convert.h"
#include "report/columns.h"
#include "report/stats_report.h"

namespace tensorblame {
namespace {

constexpr std::int64_t most_values_in_json = 1 << 16;

/// "3, 8-11, 20".
std::string format_runs(std::span<const std::int64_t> indices) {
  std::vector<std::string> runs;
  for (std::size_t i = 0, end = 0; i < indices.size(); i = end) {
    if (runs.size() == 8) return fmt::format("{}, ...", fmt::join(runs, ", "));
    for (end = i + 1; end < indices.size() && indices[end] == indices[end - 1] + 1;) ++end;
    runs.push_back(end == i + 1 ? std::to_string(indices[i])
                                : fmt::format("{}-{}", indices[i], indices[end - 1]));
  }
  return fmt::format("{}", fmt::join(runs, ", "));
}

std::string facts(const Item& item, std::initializer_list<std::string_view> names) {
  std::string line;
  for (const std::string_view name : names) {
    const Cell cell = column_named(name).of(item);
    if (cell.index() != 0) line += fmt::format("  {} {}", name, cell_text(cell));
  }
  return line.empty() ? line : line + "\n";
}

std::string histogram_text(const Histogram& histogram) {
  const std::int64_t tallest = std::ranges::max(histogram.counts());
  std::vector<std::vector<std::string>> rows;
  for (std::size_t bin = 0; bin < histogram.counts().size(); ++bin) {
    const std::int64_t count = histogram.counts()[bin];
    rows.push_back({"", fmt::format("{:.4g}", histogram.edge(bin)), std::to_string(count),
                    std::string((40 * count + tallest - 1) / tallest, '#')});
  }
  return "\nhistogram, by the lower edge of each bin\n" + table(rows);
}

std::string bad_text(const Inspection& inspection) {
  const Item& item = inspection.item;
  if (item.summary->first_bad < 0) return {};
  std::string text = fmt::format("\nthe first NaN or Inf is at {}\n",
                                 format_shape(unravel(item.summary->first_bad, item.shape)));
  for (std::size_t axis = 0; axis < inspection.bad_by_axis.size(); ++axis) {
    const auto& entries = inspection.bad_by_axis[axis];
    const std::string_view role = item.shape.size() != 2 ? ""
                                  : axis == 0            ? " (rows)"
                                                         : " (columns)";
    text += fmt::format("  axis {}{}: {} of {} entries: {}\n", axis, role, entries.size(),
                        item.shape[axis], format_runs(entries));
  }
  if (!item.stored_as.empty())
    text += fmt::format("  in {}, that means a block whose scale is NaN or Inf\n", item.stored_as);
  return text;
}

std::string value_text(const Tensor& values, const Dims& index) {
  if (can_be_non_finite(values.dtype())) return format_number(values.at(index));
  return values.dtype() == DType::uint64 ? std::to_string(values.item<std::uint64_t>(index))
                                         : std::to_string(values.item<std::int64_t>(index));
}

/// The corners of the first matrix, as NumPy prints them.
std::string values_text(Tensor values) {
  if (values.size() == 0) return {};
  std::string leading;
  for (; values.rank() > 2; leading += "0, ") values = values.select(0, 0);
  const auto shown = [](std::int64_t extent, std::int64_t edge) {
    std::vector<std::int64_t> indices;
    for (std::int64_t i = 0; i < extent; ++i) {
      if (i == edge && extent > 2 * edge + 2) {
        indices.push_back(-1);  // An ellipsis.
        i = extent - edge;
      }
      indices.push_back(i);
    }
    return indices;
  };
  std::vector<std::vector<std::string>> rows;
  for (const std::int64_t row : shown(values.rank() == 2 ? values.shape()[0] : 1, 5)) {
    auto& cells = rows.emplace_back(1);
    for (const std::int64_t column :
         shown(values.rank() > 0 ? values.shape()[values.rank() - 1] : 1, 4)) {
      const Dims index = values.rank() == 2   ? Dims{row, column}
                         : values.rank() == 1 ? Dims{column}
                                              : Dims{};
      cells.push_back(row < 0 || column < 0 ? "..." : value_text(values, index));
    }
  }
  return fmt::format("\nvalues{}\n{}", leading.empty() ? "" : fmt::format(" at [{}:, :]", leading),
                     table(rows));
}

}  // namespace

std::string inspection_text(const Inspection& inspection) {
  const Item& item = inspection.item;
  std::string text = printable(item.name) + facts(item, {"dtype", "shape", "step", "rank"});
  if (!text.ends_with('\n')) text += '\n';
  if (inspection.candidates > 1)
    text += fmt::format("  one of {} with this name; --step and --rank choose\n",
                        inspection.candidates);
  text += facts(item, {"op", "module", "file", "line"}) +
          facts(item, {"count", "nan", "pos_inf", "neg_inf", "zero", "negative", "positive"}) +
          facts(item, {"min", "max", "mean", "std", "abs_mean", "norm"}) + bad_text(inspection);
  if (inspection.histogram) text += histogram_text(*inspection.histogram);
  return text + (inspection.values ? values_text(*inspection.values)
                                   : "\nthe source has only this summary, and no values\n");
}

std::string inspection_json(const Inspection& inspection) {
  const Item& item = inspection.item;
  JsonWriter json;
  json.object([&] {
    write_columns(json, item);
    const std::int64_t first_bad = item.summary->first_bad;
    json.field("first_bad_index",
               first_bad >= 0 ? std::optional(unravel(first_bad, item.shape)) : std::nullopt);
    json.field("bad_by_axis", inspection.bad_by_axis);
    json.field("histogram", inspection.histogram ? &inspection.histogram->counts() : nullptr);
    if (!inspection.values || inspection.values->size() > most_values_in_json)
      return json.field("values", std::nullopt);
    json.key("values").array([&] {
      for_each_value(inspection.values->view(), [&](double value) { json.value(value); });
    });
  });
  return json.str();
}

}  // namespace tensorblame
