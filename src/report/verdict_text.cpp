#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstring>

#include "analysis/blame/diagnosis.h"
#include "analysis/blame/op_type.h"
#include "report/hit_report.h"
#include "report/text.h"
#include "report/verdict_report.h"
#include "source/tensor_names.h"

namespace tensorblame {
namespace {

constexpr std::size_t hops_shown = 5;
constexpr std::size_t faults_shown = 10;

std::string short_name(const Name* op) {
  std::string_view text = text_of(op);
  if (text == "aten::lift_fresh" || text == "aten::set_") return "input";
  if (text.starts_with("aten::")) text.remove_prefix(std::strlen("aten::"));
  if (text.starts_with("c10d::")) return printable(op_stem(text));
  return printable(text);
}

/// "rank 2", or "ranks 0-3, 7".
std::string format_ranks(const std::set<std::int64_t>& ranks) {
  std::vector<std::string> runs;
  for (auto first = ranks.begin(); first != ranks.end();) {
    const auto last =
        std::adjacent_find(first, ranks.end(), [](auto a, auto b) { return a + 1 != b; });
    const std::int64_t end = last != ranks.end() ? *last : *ranks.rbegin();
    runs.push_back(*first == end ? std::to_string(end) : fmt::format("{}-{}", *first, end));
    first = ranks.upper_bound(end);
  }
  return fmt::format("rank{} {}", ranks.size() == 1 ? "" : "s", fmt::join(runs, ", "));
}

std::string birth_words(const Finding& finding) {
  const Hop& birth = finding.birth();
  std::string op = printable(plain_op_name(birth));
  if (birth.transfer) return "another rank";
  if (text_of(birth.op) == skipped_step) return "a step that was skipped";
  if (finding.cause == Cause::outside && finding.harm.result == Result::dump)
    return "what wrote " + printable(text_of(birth.op));
  if (finding.cause == Cause::outside) return "the program's input";
  if (finding.cause == Cause::unwritten) return "uninitialised memory";
  if (op == "accumulategrad") return "a gradient's accumulation or hook";
  if (birth.place.phase == Phase::backward) return "the gradient of " + op;
  if (op == "to_copy") return fmt::format("a cast to {}", name(birth.dtype));
  if (birth.place.phase == Phase::optimizer && birth.place.node != nullptr) {
    return fmt::format("{}'s {}", printable(birth.place.node->text), op);
  }
  return op;
}

std::string code_block(const Site* site, std::string_view source, const Entry& fault,
                       std::string_view suffix) {
  if (site == nullptr) return {};
  std::string text = fmt::format("  {}{}{}{}\n", format_site(site, fault.directory),
                                 text_of(site->function).empty() ? "" : " in ",
                                 printable(text_of(site->function)), suffix);
  if (!source.empty()) text += fmt::format("      {}\n", printable(source));
  return text;
}

std::string location_block(const Entry& fault) {
  const Place& place = fault.finding.birth().place;
  std::vector<std::string> notes;
  if (place.module != nullptr) {
    notes.push_back(fmt::format("module \"{}\"", printable(place.module->text)));
  }
  if (fault.rank >= 0) notes.push_back(fmt::format("rank {}", fault.rank));
  if (fault.stream != nullptr && fault.stream->attempt > 0)
    notes.push_back("after " + counted(fault.stream->attempt, "restart"));
  const std::string suffix = notes.empty() ? "" : fmt::format(" ({})", fmt::join(notes, ", "));
  if (const Name* node = graph_node(place))
    return fmt::format("  node \"{}\"{}\n\n", printable(node->text), suffix);
  const std::string text = code_block(place.site, fault.finding.site_text, fault, suffix) +
                           code_block(place.detail, fault.finding.detail_text, fault, "");
  return text.empty() ? text : text + "\n";
}

std::vector<std::string> hop_row(const Hop& hop, const Entry& fault, bool is_birth) {
  std::string held = "saturated";
  if (hop.kind == kind_unknown) {
    held = name(hop.kind);
  } else if (hop.bad > 0) {
    held = fmt::format("{} in {} of {}", name(hop.kind), hop.bad, element_count(hop.shape));
  } else if (fault.finding.cause == Cause::unwritten) {
    held = "never written";
  }
  const Site* site = hop.place.detail != nullptr ? hop.place.detail : hop.place.site;
  std::string op = short_name(is_exchange(hop) ? hop.op : known_as(hop.op, hop.place));
  if (is_exchange(hop) && hop.rank >= 0) op += fmt::format(" on rank {}", hop.rank);
  return {op, held,
          site != nullptr ? format_site(site, fault.directory)
                          : printable(text_of(graph_node(hop.place))),
          is_birth ? "" : printable(describe_readings(hop))};
}

/// The first hops, and any later one at which an Inf became NaN or changed ranks. A backward
/// function that ran several ops is one row.
std::vector<std::string> path_lines(const Entry& fault) {
  const Finding& finding = fault.finding;
  std::vector<std::vector<std::string>> rows;
  std::int64_t skipped = 0;
  const auto flush_skipped = [&] {
    if (skipped > 0) rows.push_back({"... " + counted(std::exchange(skipped, 0), "more op")});
  };
  for (const Hop& hop : finding.path) {
    const bool is_birth = &hop == &finding.birth();
    skipped += hop.ops_omitted_before;
    auto row = hop_row(hop, fault, is_birth);
    const bool continues_node = !is_birth && hop.place.phase == Phase::backward &&
                                hop.place.node == (&hop - 1)->place.node &&
                                hop.place.site == (&hop - 1)->place.site;
    const bool is_notable = !hop.readings.empty() || is_exchange(hop);
    if (continues_node && !is_notable && skipped == 0) continue;
    if (rows.size() >= hops_shown && !is_notable) {
      ++skipped;
      continue;
    }
    flush_skipped();
    rows.push_back(std::move(row));
  }
  flush_skipped();
  const Harm& harm = finding.harm;
  if (harm.result == Result::absorbed) {
    rows.push_back({"later ops may absorb it, and give results that are finite and wrong"});
  } else {
    const bool by_optimizer = harm.place.phase == Phase::optimizer && harm.place.node != nullptr;
    rows.push_back({fmt::format("{}{}{}", result_words(harm),
                                by_optimizer ? ", by " + printable(harm.place.node->text) : "",
                                harm.place.site != nullptr
                                    ? ", at " + format_site(harm.place.site, fault.directory)
                                    : "")});
  }
  return align_columns(rows);
}

std::vector<std::string> run_up_lines(const Entry& fault) {
  if (fault.evidence == nullptr) return {};
  std::vector<std::vector<std::string>> rows;
  for (const Trend& trend : fault.evidence->run_up) {
    const auto& [since, from] = trend.points.front();
    rows.push_back(
        {printable(name_of(trend)),
         fmt::format("abs_max {:.3g} to {:.3g}", from, trend.points.back().peak),
         fmt::format("since step {}", since),
         trend.place.site != nullptr ? format_site(trend.place.site, fault.directory) : ""});
  }
  return align_columns(rows);
}

std::string death_line(const Verdict& verdict) {
  if (verdict.dead.empty()) return {};
  const Stream& first = *verdict.dead.front();
  std::set<std::int64_t> ranks;
  std::int64_t step = first.last_step;
  for (const Stream* stream : verdict.dead) {
    if (stream->start.rank >= 0) ranks.insert(stream->start.rank);
    step = std::min(step, stream->last_step);
  }
  const bool was_restarted = std::ranges::all_of(
      verdict.dead, [](const Stream* x) { return x->attempt + 1 < x->attempts; });
  return fmt::format(
      "died: {}{}{}\n",
      ranks.empty() ? fmt::format("process {}", first.start.pid) : format_ranks(ranks),
      first.progress.has_steps ? fmt::format(", at step {}", step) : "",
      was_restarted ? "; after the restart, steps count from 0 again" : "");
}

std::string labelled(std::string_view label, const std::vector<std::string>& lines) {
  std::string text;
  for (const std::string& line : lines) {
    if (!line.empty()) text += fmt::format("  {:<8} {}\n", text.empty() ? label : "", line);
  }
  return text;
}

std::string repeats(const Entry& entry) {
  const Finding& finding = entry.finding;
  if (finding.times <= 1) return {};
  std::string times = counted(finding.times, "time");
  if (!entry.has_steps || finding.last_step == finding.birth().step) return times;
  return fmt::format("{} in steps {} to {}", times, finding.birth().step, finding.last_step);
}

std::string remaining_lines(const Verdict& verdict) {
  std::string text = hits_text(verdict.hits, 5) + rule_warnings(verdict.rules);
  for (const Unobserved& gap : verdict.unobserved) {
    text += "not observed: " + printable(gap.what);
    if (gap.site != nullptr) text += ", first at " + format_site(gap.site, gap.directory);
    if (gap.times > 1) text += fmt::format(" ({})", counted(gap.times, "time"));
    text += '\n';
  }
  return text + death_line(verdict);
}

std::string outcome_line(const Verdict& verdict) {
  const std::string ops = counted(verdict.ops, verdict.counts_tensors ? "tensor" : "op");
  std::string text;
  if (!verdict.faults.empty()) {
    text = fmt::format("{} in {}", counted(verdict.faults.size(), "fault"), ops);
  } else if (verdict.ops == 0) {
    text = "no op was recorded, so nothing was checked";
  } else if (verdict.incomplete) {
    text =
        fmt::format("too little was seen to say: no fault in the {} that could be observed", ops);
  } else if (verdict.unobserved.empty()) {
    text = fmt::format("no fault in {}", ops);
  } else {
    text = fmt::format("no fault in the {} that could be observed", ops);
  }
  if (verdict.ops_dropped > 0)
    text +=
        fmt::format(", of which the trace has dropped {}", fmt::group_digits(verdict.ops_dropped));
  if (!verdict.hits.empty()) text += "; a rule was hit";
  if (verdict.running) text += "; the run is still going";
  if (verdict.died) text += "; the run died, and this is what it had recorded";
  if (verdict.signal != 0) {
    text += fmt::format("; the program was killed by signal {} ({})", verdict.signal,
                        strsignal(static_cast<int>(verdict.signal)));
  }
  return text;
}

}  // namespace

std::string result_words(const Harm& harm) {
  const std::string tensor = printable(text_of(harm.tensor));
  switch (harm.result) {
    case Result::loss: return "the loss";
    case Result::gradient: return tensor.empty() ? "a gradient" : "the gradient " + tensor;
    case Result::parameter: return tensor.empty() ? "a parameter" : "the parameter " + tensor;
    case Result::statistic:
      return tensor.empty() ? "a running statistic" : "the running statistic " + tensor;
    case Result::host: return "a value that the program read";
    case Result::file: return "a saved tensor";
    case Result::choice:
      return harm.by != nullptr ? "the scores of " + short_name(harm.by)
                                : "the values behind a comparison or prediction";
    case Result::failure:
      return harm.by != nullptr ? fmt::format("the input that {} refused", short_name(harm.by))
                                : "what the program tested just before it failed";
    case Result::dump: return printable(text_of(harm.tensor));
    case Result::stall:
      return harm.by != nullptr ? "the gradients at every loss scale"
                                : "the loss, so that the program skipped every later step";
    default: return "the forward pass";
  }
}

std::string operand_words(const Hop& birth) {
  std::string values = printable(describe_readings(birth));
  // In backward the operands are those of an op inside the gradient, and not of the user's own.
  if (birth.place.phase != Phase::backward || values.empty()) return values;
  return fmt::format("{}({})", short_name(birth.op), values);
}

std::string headline(const Entry& fault) {
  const Finding& finding = fault.finding;
  const Hop& birth = finding.birth();
  const Harm& harm = finding.harm;
  const auto at_step = [&](std::int64_t step) {
    return fault.has_steps ? fmt::format(" at step {}", step) : "";
  };
  const std::string what = harm.result == Result::absorbed
                               ? fmt::format("{} overflow", name(birth.dtype))
                               : std::string(name(harm.kind));
  return fmt::format("{} in {}{}, born in {}{}", what, result_words(harm), at_step(harm.step),
                     birth_words(finding), birth.step != harm.step ? at_step(birth.step) : "");
}

std::string arrival_line(const Entry& fault) {
  const Finding& finding = fault.finding;
  const Hop& arrival = finding.mask ? *finding.mask : finding.birth();
  return fmt::format(
      "rank {}: {} in {}{}, from what {} brought; `tensorblame why` names its origin", fault.rank,
      name(finding.harm.kind), result_words(finding.harm),
      fault.has_steps ? fmt::format(" at step {}", finding.harm.step) : "", short_name(arrival.op));
}

std::string name_of(const Trend& trend) {
  return trend.op != nullptr ? op_output_name(trend.op, trend.place, 0)
                             : std::string(text_of(trend.name));
}

std::string harmless_line(const Entry& entry) {
  const Finding& finding = entry.finding;
  const Hop& birth = finding.birth();
  const std::string what =
      finding.cause == Cause::unwritten ? "unwritten memory" : std::string(name(birth.kind));
  std::string text =
      fmt::format("{} from {} at {}", what, short_name(known_as(birth.op, birth.place)),
                  format_place(birth.place, entry.directory));
  if (birth.place.detail != nullptr) {
    text += fmt::format(" ({})", format_site(birth.place.detail, entry.directory));
  }
  if (finding.times > 1) text += fmt::format(", {},", repeats(entry));
  if (finding.absorbed_by == nullptr) return text + " never reached a result";
  if (op_stem(finding.absorbed_by->text).ends_with("unscale")) {
    return text + " made the loss scaler skip the step";
  }
  return fmt::format("{} was absorbed by {}", text, printable(op_stem(finding.absorbed_by->text)));
}

std::string fault_text(const Entry& fault) {
  const Finding& finding = fault.finding;
  const Hop& birth = finding.birth();
  const Diagnosis diagnosis = diagnose(finding.cause, birth);
  std::string values = operand_words(birth);
  if (!birth.index.empty()) {
    values = fmt::format("{} at {}{}{}", name(birth.kind), format_index(birth.index),
                         values.empty() ? "" : ", from ", values);
  }
  std::string text = fmt::format("fault: {}\n\n{}", headline(fault), location_block(fault));
  text += labelled("cause", {printable(diagnosis.cause)});
  text += labelled("values", {values});
  if (const auto& mask = finding.mask) {
    text += labelled("mask",
                     {fmt::format("{} written by {} at {}", name(mask->kind), short_name(mask->op),
                                  format_place(mask->place, fault.directory))});
  }
  text += labelled("path", path_lines(fault));
  text += labelled("run-up", run_up_lines(fault));
  text +=
      labelled("ranks", {fault.ranks.size() > 1 ? "born on " + format_ranks(fault.ranks) : "",
                         fault.spread.empty() ? "" : "spread to " + format_ranks(fault.spread)});
  text += labelled("seen", {repeats(fault)});
  return text + labelled("try", {remedy_for(finding)});
}

std::string verdict_text(const Verdict& verdict) {
  std::string text;
  for (std::size_t i = 0; i < verdict.faults.size(); ++i) {
    const Entry& fault = verdict.faults[i];
    text +=
        i < faults_shown ? fault_text(fault) + "\n" : fmt::format("fault: {}\n", headline(fault));
  }
  for (const Entry& entry : verdict.harmless) text += "harmless: " + harmless_line(entry) + "\n";
  return text + remaining_lines(verdict) + outcome_line(verdict) + "\n";
}

std::string closing_text(const Verdict& verdict, bool program_failed) {
  std::string text;
  for (const Entry& fault : verdict.faults) {
    const Harm& harm = fault.finding.harm;  // These kinds are known only now.
    if (fault.has_crossed || (harm.result == Result::failure && harm.by == nullptr))
      text += "\ntensorblame: " + fault_text(fault) + "\n";
  }
  text += "tensorblame: " + outcome_line(verdict) + "\n";
  for (const Entry& fault : verdict.faults) {
    text +=
        fmt::format("  {}{}: {}\n", format_place(fault.finding.birth().place, fault.directory),
                    fault.ranks.empty() ? "" : " on " + format_ranks(fault.ranks), headline(fault));
  }
  // The program may have failed on a check of its own, before the value could reach a result.
  for (const Entry& entry : verdict.harmless) {
    if (program_failed && verdict.faults.empty() && entry.finding.cause >= Cause::outside) {
      text += fmt::format("  before the program failed: {}\n", harmless_line(entry));
    }
  }
  return text + remaining_lines(verdict);
}

}  // namespace tensorblame
