#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>

#include <algorithm>

#include "report/diff_report.h"
#include "report/text.h"
#include "source/file.h"

namespace tensorblame {
namespace {

using Rows = std::vector<std::vector<std::string>>;

constexpr std::size_t most_usual_rows = 40;

std::string error_text(double error) {
  return std::isnan(error) ? "-" : fmt::format("{:.1e}", error);
}

std::string label_of(const Side& side) {
  const std::string_view op = std::string_view(side.op).substr(side.op.rfind(':') + 1);
  const bool names_op =
      op.empty() || side.name.find(":" + std::string(op)) != side.name.npos || side.name == op;
  return printable(names_op ? side.name : fmt::format("{} ({})", side.name, op));
}

std::string place_of(const Side& side) {
  return label_of(side) + (side.step > 0 ? fmt::format(", in step {}", side.step) : "");
}

std::string indented(const Rows& rows) {
  std::string text;
  for (const std::string& line : align_columns(rows)) text += "  " + line + "\n";
  return text;
}

/// Empty if the file has changed since the op ran, and may no longer have that line.
std::string source_text(const SourceLine& where, std::int64_t time) {
  struct stat status{};
  const std::string extension = std::filesystem::path(where.file).extension();
  if (!is_one_of(extension, ".py .c .cc .cpp .h .hpp") || stat(where.file.c_str(), &status) != 0 ||
      status.st_mtime > time / 1'000'000'000)
    return {};
  try {
    const std::string contents = read_file(where.file, 16 << 20);
    const auto lines = split(contents, '\n');
    return where.line - 1 < lines.size() ? printable(trim(lines[where.line - 1]).substr(0, 160))
                                         : "";
  } catch (const Error&) {
    return {};
  }
}

void add_side(Rows& rows, std::string_view role, const Side& side) {
  if (side.name.empty()) return;
  rows.push_back({std::string(role),
                  fmt::format("{}, {}{}", label_of(side), side.type, format_shape(side.shape))});
  std::error_code ignored;
  const std::string directory = std::filesystem::current_path(ignored);
  for (const SourceLine& line : {side.line, side.inner_line}) {
    if (line.file.empty()) continue;
    rows.push_back({"", fmt::format("{}   {}", format_line(line.file, line.line, directory),
                                    source_text(line, side.time))});
  }
}

std::string error_line(const Pair& pair) {
  if (pair.method == Method::bounds && pair.difference)
    return fmt::format("max_abs {} and mean_abs {}, against bounds of {} and {}",
                       error_text(pair.difference->max_abs), error_text(pair.difference->mean_abs),
                       error_text(*pair.bounds.max_abs), error_text(*pair.bounds.mean_abs));
  if (pair.method == Method::bits) return fmt::format("{} in all", error_text(pair.rel_error));
  if (pair.method == Method::replay)
    return fmt::format("{} of its own, where rounding accounts for {}; {} with what it inherits",
                       error_text(pair.own_error), error_text(pair.limit),
                       error_text(pair.rel_error));
  return fmt::format("{}, where rounding{} account{} for {}", error_text(pair.rel_error),
                     pair.method == Method::rounding ? "" : " and its inputs' errors",
                     pair.method == Method::rounding ? "s" : "", error_text(pair.limit));
}

std::string finding_text(const Diff& diff) {
  const Pair& first = *diff.first;
  Rows rows;
  add_side(rows, "reference", first.reference);
  add_side(rows, "candidate", first.candidate);
  rows.push_back({"finding", printable(first.explanation)});
  if (!std::isnan(first.rel_error)) rows.push_back({"error", error_line(first)});
  for (const Pair& input :
       std::span(diff.inputs).first(std::min<std::size_t>(diff.inputs.size(), 6))) {
    rows.push_back(
        {&input == diff.inputs.data() ? "inputs" : "",
         fmt::format("{} is {}{}{}", label_of(input.candidate), label_of(input.reference),
                     input.layout.empty() ? "" : ", ", input.layout)});
  }
  if (!diff.span.empty()) {
    std::vector<std::string> others;
    for (const Side& side : std::span(diff.span).first(std::min<std::size_t>(diff.span.size(), 8)))
      others.push_back(label_of(side));
    rows.push_back({"or else", fmt::format("{}{}: the reference has no tensor between them",
                                           fmt::join(others, ", "),
                                           others.size() < diff.span.size() ? ", ..." : "")});
  }
  return fmt::format("diverged at {}\n\n{}", place_of(first.candidate), indented(rows));
}

std::string reach_text(const Reach& reach) {
  return fmt::format("as far as {}, which covers {} of the reference's {}", place_of(reach.last),
                     reach.checked, counted(reach.total, "tensor"));
}

std::string doubts_text(const Diff& diff) {
  Rows rows;
  for (const Doubt& doubt : diff.doubts) {
    if (&doubt != diff.doubts.data()) rows.push_back({"also", printable(doubt.reason)});
    if (doubt.at) add_side(rows, "candidate", *doubt.at);
    rows.push_back({"try", doubt.remedy});
  }
  rows.push_back({"so far", fmt::format("no divergence in {}{}", counted(diff.pairs.size(), "pair"),
                                        diff.reach ? ", " + reach_text(*diff.reach) : "")});
  return fmt::format("inconclusive: {}\n\n{}", printable(diff.doubts.front().reason),
                     indented(rows));
}

std::string headline(const Diff& diff) {
  if (diff.first) return finding_text(diff);
  if (diff.verdict == Status::diverged) return "diverged: a tensor is missing\n";
  if (diff.verdict == Status::inconclusive) return doubts_text(diff);
  const std::string reach = diff.reach ? ", " + reach_text(*diff.reach) : "";
  if (diff.verdict == Status::identical)
    return fmt::format("identical: no pair differs{}\n", reach);
  const Pair& worst = *std::ranges::max_element(diff.pairs, {}, &Pair::rel_error);
  const Pair& last = diff.pairs.back();
  return fmt::format(
      "noise: no pair is wrong beyond rounding{}. The relative error is {} at the last, {}{}\n",
      reach, error_text(last.rel_error), label_of(last.candidate),
      &worst == &last ? ""
                      : fmt::format(", and at most {}, at {}", error_text(worst.rel_error),
                                    label_of(worst.candidate)));
}

std::string coverage_text(const Diff& diff) {
  std::map<std::string, std::size_t> ways;
  for (const Pair& pair : diff.pairs) ++ways[pair.paired_by];
  std::vector<std::string> parts;
  parts.reserve(ways.size());
  for (const auto& [way, count] : ways) parts.push_back(fmt::format("{} by {}", count, way));
  std::string text = fmt::format(
      "paired: {}\n", parts.empty() ? "nothing" : fmt::format("{}", fmt::join(parts, ", ")));

  for (const bool in_reference : {false, true}) {
    std::size_t covered = 0;
    std::vector<const Unpaired*> unchecked;
    for (const Unpaired& tensor : diff.unpaired) {
      if (tensor.in_reference != in_reference || tensor.in_neither) continue;
      tensor.is_covered ? void(++covered) : unchecked.push_back(&tensor);
    }
    parts.clear();
    if (covered > 0) parts.push_back(fmt::format("{} checked through later pairs", covered));
    if (!unchecked.empty())
      parts.push_back(fmt::format("{} not checked, the first being {}", unchecked.size(),
                                  label_of(unchecked.front()->side)));
    if (!parts.empty())
      text += fmt::format("unpaired in the {}: {}\n", in_reference ? "reference" : "candidate",
                          fmt::join(parts, "; "));
  }
  if (const auto sensitivity = sensitivity_of(diff)) {
    text += fmt::format("smallest error that could be seen: {} for the median pair, {} for {}\n",
                        error_text(sensitivity->typical), error_text(sensitivity->dullest->limit),
                        label_of(sensitivity->dullest->candidate));
  }
  return text;
}

std::string notes_text(const Diff& diff) {
  std::string text;
  for (const std::string& note : diff.notes) text += "note: " + printable(note) + "\n";
  return text + omission_lines({}, diff.unobserved);
}

std::string pair_table(const Diff& diff, DiffRows shown) {
  const bool shows_all = shown == DiffRows::all ||
                         (shown == DiffRows::usual && (diff.pairs.size() <= most_usual_rows ||
                                                       diff.pairs.front().candidate.op.empty()));
  Rows rows{{"candidate", "reference", "type", "rel_error", "max_abs", "own_error", "limit",
             "status", ""}};
  std::size_t left_out = 0;
  for (const Pair& pair : diff.pairs) {
    if (!shows_all && pair.status != Status::diverged) continue;
    if (!shows_all && rows.size() > 10) {
      ++left_out;
      continue;
    }
    rows.push_back({label_of(pair.candidate), label_of(pair.reference), pair.candidate.type,
                    error_text(pair.rel_error),
                    error_text(pair.difference ? pair.difference->max_abs : Summary::none),
                    error_text(pair.own_error), error_text(pair.limit),
                    std::string(name(pair.status)),
                    printable(pair.explanation.empty() ? pair.layout : pair.explanation)});
  }
  for (const Unpaired& tensor : diff.unpaired) {
    if (!tensor.fails && shown != DiffRows::all) continue;
    const std::string label = label_of(tensor.side);
    rows.push_back({tensor.in_reference ? "-" : label, tensor.in_reference ? label : "-",
                    tensor.side.type, "-", "-", "-", "-", tensor.fails ? "missing" : "unpaired",
                    tensor.is_covered ? "checked through a later pair" : ""});
  }
  if (rows.size() == 1 || (rows.size() == 2 && !shows_all && diff.first)) return {};
  return table(rows) +
         (left_out > 0 ? fmt::format("... and {} more, which --all lists\n", left_out) : "") + "\n";
}

/// The table that users of stage dumps know, in execution order and with more columns.
std::string bounds_text(const Diff& diff, DiffRows shown) {
  Rows rows{{"name", "status", "shape", "max_abs", "mean_abs", "first_diff", "max_at", "rel_error",
             "cosine", "max_ulp", ""}};
  std::size_t passed = 0;
  const auto add = [&](bool passes, std::vector<std::string> row) {
    passed += passes ? 1 : 0;
    if (!passes || shown != DiffRows::failing) rows.push_back(std::move(row));
  };
  for (const Pair& pair : diff.pairs) {
    const bool passes = pair.status != Status::diverged;
    const std::string name = printable(pair.reference.name);
    if (!pair.difference) {
      add(passes,
          {name, passes ? "SHAPE-ok" : "SHAPE",
           format_shape(pair.reference.shape) + "|" + format_shape(pair.candidate.shape), "-"});
      continue;
    }
    const Difference& x = *pair.difference;
    const auto position = [](std::int64_t at) { return at < 0 ? "-" : std::to_string(at); };
    add(passes, {name,
                 passes                                                    ? "ok"
                 : x.mismatched > 0 || pair.explanation.starts_with("NaN") ? "NONFINITE"
                                                                           : "FAIL",
                 format_shape(pair.candidate.shape), fmt::format("{:.3e}", x.max_abs),
                 fmt::format("{:.3e}", x.mean_abs), position(x.first), position(x.max_abs_at),
                 error_text(x.rel_error), fmt::format("{:.6f}", x.cosine),
                 fmt::format("{:.3g}", x.max_ulp), printable(pair.explanation)});
  }
  std::size_t total = diff.pairs.size();
  for (const Unpaired& tensor : diff.unpaired) {
    if (!tensor.fails && (tensor.is_covered || tensor.side.step >= 0))
      continue;  // A trace's other ops.
    ++total;
    add(!tensor.fails, {printable(tensor.side.name),
                        tensor.in_neither     ? "MISSING-both"
                        : tensor.in_reference ? "MISSING-right"
                                              : "MISSING-left",
                        "-", "-"});
  }
  const std::string finding =
      diff.verdict == Status::inconclusive       ? doubts_text(diff) + "\n"
      : diff.first && shown != DiffRows::failing ? finding_text(diff) + "\n"
      : diff.reach ? "note: the candidate was checked " + reach_text(*diff.reach) + "\n"
                   : "";
  return (rows.size() > 1 ? table(rows) + "\n" : "") + finding + notes_text(diff) +
         fmt::format("{}/{} tensors within tolerance\n", passed, total);
}

}  // namespace

std::string diff_text(const Diff& diff, DiffRows rows) {
  if (diff.by_bounds) return bounds_text(diff, rows);
  const std::string pairs = diff.pairs.empty() ? "" : pair_table(diff, rows);
  if (rows == DiffRows::failing) return pairs + headline(diff) + notes_text(diff);
  return pairs + headline(diff) + "\n" + (diff.pairs.empty() ? "" : coverage_text(diff)) +
         notes_text(diff);
}

}  // namespace tensorblame
