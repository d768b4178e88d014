#include "record/environment.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <cstdlib>
#include <string_view>

namespace tensorblame {
namespace {

constexpr const char* trace_variable = "TENSORBLAME_TRACE";
constexpr const char* stop_variable = "TENSORBLAME_STOP";
constexpr const char* break_variable = "TENSORBLAME_BREAK";
constexpr const char* rules_variable = "TENSORBLAME_WATCH";
constexpr const char* budget_variable = "TENSORBLAME_BUDGET";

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

}  // namespace

std::vector<std::pair<std::string, std::string>> to_environment(
    const recorder::Settings& settings) {
  return {{trace_variable, settings.trace},
          {stop_variable, settings.stop_at_fault ? "1" : "0"},
          {break_variable, settings.break_at_fault ? "1" : "0"},
          {rules_variable, fmt::format("{}", fmt::join(settings.rules, "\x1f"))},
          {budget_variable, std::to_string(settings.budget)}};
}

std::optional<recorder::Settings> settings_from_environment() {
  recorder::Settings settings{variable(trace_variable)};
  if (settings.trace.empty()) return std::nullopt;
  settings.stop_at_fault = variable(stop_variable) == "1";
  settings.break_at_fault = variable(break_variable) == "1";
  for (const auto rule : std::views::split(variable(rules_variable), '\x1f'))
    settings.rules.emplace_back(rule.begin(), rule.end());
  settings.budget = integer_variable(budget_variable, settings.budget);
  return settings;
}

std::int64_t rank_from_environment() {
  for (const char* name : {"RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"}) {
    if (const auto rank = integer_variable<std::int64_t>(name, -1); rank >= 0) return rank;
  }
  return -1;
}

}  // namespace tensorblame
