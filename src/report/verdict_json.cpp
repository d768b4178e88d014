#include <array>

#include "analysis/blame/diagnosis.h"
#include "report/hit_report.h"
#include "report/json.h"
#include "report/verdict_report.h"

namespace tensorblame {
namespace {

constexpr std::array cause_names{"deliberate", "uninitialised", "input",   "unobserved",
                                 "overflow",   "pole",          "invalid", "mask"};
constexpr std::array result_names{"none", "loss",   "gradient", "parameter", "statistic", "host",
                                  "file", "choice", "failure",  "absorbed",  "stall",     "dump"};

std::string_view json_name(Kind kind) {
  if (kind == kind_unknown) return "nan or inf";
  return kind == kind_nan ? "nan" : kind == kind_pos_inf ? "inf" : "-inf";
}

void write_site(JsonWriter& json, const Site* site) {
  const Site known = site != nullptr ? *site : Site{};
  json.field("file", known.file);
  json.field("line", only_if(site != nullptr, known.line));
  json.field("function", known.function);
}

void write_reading(JsonWriter& json, const Reading& reading) {
  const Summary& values = reading.values;
  json.object([&] {
    json.field("argument", reading.argument);
    json.field("tensor", reading.tensor);
    json.key("index").array(reading.index, [&](auto at) { json.value(only_if(at >= 0, at)); });
    json.field("count", values.count);
    json.field("nan", values.nan);
    json.field("pos_inf", values.pos_inf);
    json.field("neg_inf", values.neg_inf);
    json.field("min", only_if(values.finite() > 0, values.min));
    json.field("max", only_if(values.finite() > 0, values.max));
  });
}

void write_hop_fields(JsonWriter& json, const Hop& hop, const Entry& entry) {
  json.field("op", known_as(hop.op, hop.place));
  json.field("kernel", hop.op);
  json.field("phase", name(hop.place.phase));
  write_site(json, hop.place.site);
  if (hop.place.detail != nullptr) {
    json.key("inner").object([&] { write_site(json, hop.place.detail); });
  } else {
    json.field("inner", std::nullopt);
  }
  json.field("module", hop.place.module);
  json.field("name", graph_node(hop.place));
  json.field("step", only_if(entry.has_steps, hop.step));
  json.field("op_index", hop.op_index);
  json.field("dtype", name(hop.dtype));
  json.field("shape", hop.shape);
  json.field("value", json_name(hop.kind));
  json.field("bad", hop.bad);
  json.field("index", hop.index);
  json.key("operands").array(hop.readings, [&](const Reading& x) { write_reading(json, x); });
}

void write_birth_fields(JsonWriter& json, const Entry& entry) {
  const Finding& finding = entry.finding;
  write_hop_fields(json, finding.birth(), entry);
  json.field("rank", only_if(entry.rank >= 0, entry.rank));
  json.field("pid", entry.pid);
  json.field("kind", cause_names.at(static_cast<std::size_t>(finding.cause)));
  json.field("times", finding.times);
  json.field("last_step", only_if(entry.has_steps, finding.last_step));
}

void write_trend(JsonWriter& json, const Trend& trend) {
  json.field("name", name_of(trend));
  json.field("role", name(trend.role));
  write_site(json, trend.place.site);
  json.field("since", trend.points.front().step);
  json.key("steps").array(trend.points, [&](const Trend::Point& point) { json.value(point.step); });
  json.key("abs_max").array(trend.points,
                            [&](const Trend::Point& point) { json.value(point.peak); });
}

void write_fault(JsonWriter& json, const Entry& fault) {
  const Finding& finding = fault.finding;
  const Diagnosis diagnosis = diagnose(finding.cause, finding.birth());
  const std::string values = operand_words(finding.birth());
  write_birth_fields(json, fault);
  json.field("summary", headline(fault));
  json.field("source", only_if(!finding.site_text.empty(), finding.site_text));
  json.field("cause", values.empty() ? diagnosis.cause : diagnosis.cause + ": " + values);
  json.field("remedy", non_empty(remedy_for(finding)));
  if (finding.mask) {
    json.key("mask").object([&] { write_hop_fields(json, *finding.mask, fault); });
  } else {
    json.field("mask", std::nullopt);
  }
  json.key("path").array(finding.path, [&](const Hop& hop) {
    json.object([&] {
      write_hop_fields(json, hop, fault);
      const std::int64_t rank = hop.rank >= 0 ? hop.rank : fault.rank;
      json.field("rank", only_if(rank >= 0, rank));
      json.field("omitted_before", hop.ops_omitted_before);
    });
  });
  const Evidence none;
  const Evidence& evidence = fault.evidence != nullptr ? *fault.evidence : none;
  json.key("context").object([&] {
    json.field("first_line", only_if(!evidence.context.empty(), evidence.first_line));
    json.field("lines", evidence.context);
  });
  json.field("ranks", fault.ranks);
  json.field("spread", fault.spread);
  json.key("run_up").array(
      evidence.run_up, [&](const Trend& trend) { json.object([&] { write_trend(json, trend); }); });
  json.key("reached").object([&] {
    const Harm& harm = finding.harm;
    json.field("result", result_names.at(static_cast<std::size_t>(harm.result)));
    json.field("summary", result_words(harm));
    json.field("tensor", harm.tensor);
    json.field("value", json_name(harm.kind));
    json.field("step", only_if(fault.has_steps, harm.step));
    write_site(json, harm.place.site);
  });
}

}  // namespace

std::string verdict_json(const Verdict& verdict) {
  JsonWriter json;
  write_verdict(json, verdict);
  return json.str();
}

void write_verdict(JsonWriter& json, const Verdict& verdict) {
  json.object([&] {
    json.key("faults").array(verdict.faults, [&](const Entry& fault) {
      json.object([&] { write_fault(json, fault); });
    });
    json.key("harmless").array(verdict.harmless, [&](const Entry& entry) {
      json.object([&] {
        write_birth_fields(json, entry);
        json.field("summary", harmless_line(entry));
        json.field("absorbed_by", entry.finding.absorbed_by);
      });
    });
    json.key("unobserved").array(verdict.unobserved, [&](const Unobserved& gap) {
      json.object([&] {
        json.field("what", gap.what);
        write_site(json, gap.site);
        json.field("times", only_if(gap.times > 0, gap.times));
      });
    });
    write_hits(json.key("hits"), verdict.hits);
    json.field("status", verdict.exit_status());
    json.field("ops", verdict.ops);
    json.field("ops_dropped", verdict.ops_dropped);
    json.key("died").array(verdict.dead, [&](const Stream* stream) {
      json.object([&] {
        json.field("rank", only_if(stream->start.rank >= 0, stream->start.rank));
        json.field("pid", stream->start.pid);
        json.field("host", non_empty(stream->start.host));
        json.field("step", only_if(stream->progress.has_steps, stream->last_step));
      });
    });
    const bool has_died =
        verdict.died || verdict.signal != 0 || (verdict.failed && !verdict.dead.empty());
    json.field("state", verdict.running ? "running" : has_died ? "died" : "complete");
  });
}

}  // namespace tensorblame
