#include "tensorblame/rule.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "source/file.h"
#include "tensor/words.h"
#include "watch/parser.h"
#include "watch/pattern.h"

namespace tensorblame {
namespace {

constexpr std::array<std::string_view, 4> severity_names{"info", "warning", "error", "critical"};
constexpr std::size_t longest_rule = 4096;

/// Where the word `if` is, with blanks around it.
std::size_t find_if_word(std::string_view text) {
  std::string lower = to_lower(text) + " ";
  std::ranges::replace(lower, '\t', ' ');
  return lower.starts_with("if ") ? 0 : lower.rfind(" if ");
}

std::string_view unquoted(std::string_view text) {
  const bool quoted =
      text.size() >= 2 && (text[0] == '"' || text[0] == '\'') && text.back() == text[0];
  return quoted ? text.substr(1, text.size() - 2) : text;
}

}  // namespace

std::string_view name(Severity severity) {
  return severity_names.at(static_cast<std::size_t>(severity));
}

Severity severity_named(std::string_view name) {
  const auto* found = std::ranges::find(severity_names, name);
  if (found != severity_names.end()) return static_cast<Severity>(found - severity_names.begin());
  throw Error(
      fmt::format("\"{}\" is not a severity: use {}", name, fmt::join(severity_names, ", ")));
}

std::string describe_unchecked(unsigned error) {
  std::vector<std::string_view> reasons;
  if ((error & (all_nan | all_inf)) != 0) reasons.emplace_back("no element is finite");
  if ((error & no_previous_step) != 0) reasons.emplace_back("there is no previous step");
  if ((error & too_large_to_keep) != 0)
    reasons.emplace_back("its previous values were too large to keep");
  if ((error & no_values) != 0)
    reasons.emplace_back("it needs values, and only a summary was kept");
  if ((error & shape_changed) != 0) reasons.emplace_back("its shape changed");
  return fmt::format("{}", fmt::join(reasons, ", and "));
}

std::string Hit::str() const {
  std::vector<std::string> details;
  details.reserve(actual.size() + 1);
  for (const auto& [statistic, value] : actual)
    details.push_back(statistic + " = " + format_number(value));
  if (!message.empty()) details.push_back(message);
  std::string text = fmt::format("{}: {}", error != 0 ? "unchecked" : name(severity),
                                 tensor.empty() ? op : tensor);
  if (step >= 0) text += fmt::format(" at step {}", step);
  if (rank >= 0) text += fmt::format(" on rank {}", rank);
  const std::string label = fmt::format("{}: ", name(severity));
  text += ": " + rule.substr(to_lower(rule).starts_with(label) ? label.size() : 0);
  if (!details.empty()) text += fmt::format(" ({})", fmt::join(details, ", "));
  if (!file.empty()) text += fmt::format(", at {}:{}", file, line);
  return printable(text);
}

Rule Rule::parse(std::string_view text) {
  if (text.size() > longest_rule)
    throw Error(fmt::format("a rule is limited to {} bytes", longest_rule));
  Rule rule;
  text = rule.text_ = unquoted(trim(text));
  std::size_t start = 0;
  for (const std::string_view severity : severity_names) {
    if (!to_lower(text).starts_with(fmt::format("{}: ", severity))) continue;
    rule.severity_ = severity_named(severity);
    start = severity.size() + 1;
  }
  if (const std::size_t colon = text.find(": "); start == 0 && colon < text.find(' ')) {
    throw_at(text, 0, "a severity is info, warning, error or critical");
  }
  if (const std::size_t at = find_if_word(text); at != std::string::npos && at >= start) {
    const std::string_view pattern = unquoted(trim(text.substr(start, at - start)));
    try {
      if (!pattern.empty()) rule.pattern_ = std::make_shared<Pattern>(pattern);
    } catch (const Error& error) {
      throw_at(text, start, error.what());
    }
    start = to_lower(text).find("if", at) + 2;
  }
  rule.condition_ = std::make_shared<Condition>(parse_condition(text, start));
  return rule;
}

std::vector<Rule> Rule::parse_file(const std::filesystem::path& path) {
  const std::string contents = read_text_file(path, 1 << 20);
  std::vector<Rule> rules;
  int number = 0;
  for (std::string_view line : split(contents, '\n')) {
    ++number;
    line = trim(line.substr(0, std::min(line.find(" #"), line.find("\t#"))));
    if (line.empty() || line.starts_with('#')) continue;
    try {
      rules.push_back(parse(line));
    } catch (const Error& error) {
      throw SyntaxError(fmt::format("{}:{}: {}", printable(path.string()), number, error.what()));
    }
  }
  if (rules.empty()) throw Error(fmt::format("{} holds no rule", path.string()));
  return rules;
}

Rule::Rule(std::string_view pattern, std::string_view description,
           std::function<bool(const Observation&)> predicate, Severity severity)
    : text_(fmt::format("{} if {}", pattern, description)),
      severity_(severity),
      pattern_(std::make_shared<Pattern>(pattern)),
      condition_(std::make_shared<Condition>(Condition{std::move(predicate)})) {}

bool Rule::matches(const std::string& tensor) const {
  return pattern_ == nullptr || pattern_->matches(tensor);
}

}  // namespace tensorblame
