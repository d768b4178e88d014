#include "record/environment.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <cstdlib>
#include <string_view>

#include "tensor/words.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

constexpr const char* trace_variable = "TENSORBLAME_TRACE";
constexpr const char* stop_variable = "TENSORBLAME_STOP";
constexpr const char* break_variable = "TENSORBLAME_BREAK";
constexpr const char* rules_variable = "TENSORBLAME_WATCH";
constexpr const char* budget_variable = "TENSORBLAME_BUDGET";
constexpr const char* last_variable = "TENSORBLAME_LAST";
constexpr const char* every_variable = "TENSORBLAME_EVERY";
constexpr const char* steps_variable = "TENSORBLAME_STEPS";
constexpr const char* level_variable = "TENSORBLAME_LEVEL";
constexpr const char* keep_variable = "TENSORBLAME_KEEP";
constexpr const char* keep_op_variable = "TENSORBLAME_KEEP_OP";
constexpr const char* keep_step_variable = "TENSORBLAME_KEEP_STEP";

constexpr std::array<std::string_view, 3> level_names{"stats", "sketch", "values"};

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

template <class Integer>
Integer integer_variable(const char* name, Integer fallback) {
  const std::string_view text = variable(name);
  std::from_chars(text.data(), text.data() + text.size(), fallback);
  return fallback;
}

std::string joined(const std::vector<std::string>& list) {
  return fmt::format("{}", fmt::join(list, "\x1f"));
}

std::vector<std::string> list_variable(const char* name) {
  if (variable(name).empty()) return {};
  const auto parts = split(variable(name), '\x1f');
  return {parts.begin(), parts.end()};
}

}  // namespace

recorder::Level recorder::level_named(std::string_view name) {
  const auto* found = std::ranges::find(level_names, name);
  if (found != level_names.end()) return static_cast<Level>(found - level_names.begin());
  throw Error(
      fmt::format("\"{}\" is not a level: choose from {}", name, fmt::join(level_names, ", ")));
}

std::vector<std::pair<std::string, std::string>> to_environment(
    const recorder::Settings& settings) {
  return {{trace_variable, settings.trace},
          {stop_variable, settings.stop_at_fault ? "1" : "0"},
          {break_variable, settings.break_at_fault ? "1" : "0"},
          {rules_variable, joined(settings.rules)},
          {budget_variable, std::to_string(settings.budget)},
          {last_variable, std::to_string(settings.last)},
          {every_variable, std::to_string(settings.every)},
          {steps_variable, settings.steps},
          {level_variable, std::to_string(static_cast<int>(settings.level))},
          {keep_variable, joined(settings.keep.names)},
          {keep_op_variable, settings.keep.op},
          {keep_step_variable, settings.keep.steps}};
}

std::optional<recorder::Settings> settings_from_environment() {
  recorder::Settings settings{variable(trace_variable)};
  if (settings.trace.empty()) return std::nullopt;
  settings.stop_at_fault = variable(stop_variable) == "1";
  settings.break_at_fault = variable(break_variable) == "1";
  settings.rules = list_variable(rules_variable);
  settings.level =
      static_cast<recorder::Level>(std::clamp(integer_variable(level_variable, 0), 0, 2));
  settings.keep = {list_variable(keep_variable), std::string(variable(keep_op_variable)),
                   std::string(variable(keep_step_variable))};
  settings.budget = integer_variable(budget_variable, settings.budget);
  settings.last = integer_variable(last_variable, settings.last);
  settings.every = std::max<std::int64_t>(integer_variable(every_variable, settings.every), 1);
  settings.steps = variable(steps_variable);
  return settings;
}

Start job_from_environment() {
  Start start;
  for (const char* name : {"SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "RANK"})
    start.rank = integer_variable(name, start.rank);
  for (const char* name : {"SLURM_JOB_ID", "MASTER_ADDR", "MASTER_PORT"})
    start.job.append(variable(name)).push_back(' ');
  start.restart = integer_variable<std::int64_t>("TORCHELASTIC_RESTART_COUNT", 0);
  return start;
}

}  // namespace tensorblame
