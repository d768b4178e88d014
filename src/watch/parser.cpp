// condition  = all ("or" all)*
// all        = factor ("and" factor)*
// factor     = "not" factor | "(" condition ")" | PRESET [arguments]
//            | STATISTIC [arguments] [COMPARISON NUMBER] | (dtype | role | shape) ("==" | "!=")
//            VALUE
// arguments  = "(" [NAME "="] NUMBER, ... ")"
#include "watch/parser.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <map>

#include "tensor/words.h"
#include "watch/presets.h"

namespace tensorblame {
namespace {

constexpr int deepest = 64;

class Parser {
 public:
  Parser(std::string_view text, std::size_t start) : text_(text), at_(start) {}

  Condition parse() {
    Condition condition = any_of();
    if (!skip_blanks()) return condition;
    const char next = text_[at_];
    fail(at_, next == '&' || next == ',' ? "write `and` between conditions"
              : next == '|'              ? "write `or` between conditions"
                                         : "expected `and`, `or` or the end of the rule");
  }

 private:
  [[noreturn]] void fail(std::size_t offset, std::string_view problem) const {
    throw_at(text_, offset, problem);
  }

  [[noreturn]] void fail_unknown(std::size_t offset, std::string_view what, std::string_view word,
                                 std::span<const std::string_view> known) const {
    const std::string_view closest = closest_word(word, known);
    fail(offset,
         closest.empty()
             ? fmt::format("unknown {} `{}`; there are: {}", what, word, fmt::join(known, ", "))
             : fmt::format("unknown {} `{}`; did you mean `{}`?", what, word, closest));
  }

  /// Returns whether anything is left.
  bool skip_blanks() {
    at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size());
    return at_ < text_.size();
  }

  bool take(std::string_view symbol) {
    skip_blanks();
    if (!text_.substr(at_).starts_with(symbol)) return false;
    at_ += symbol.size();
    return true;
  }

  void expect(std::string_view symbol) {
    if (!take(symbol)) fail(at_, fmt::format("expected `{}`", symbol));
  }

  std::string peek_word() {
    skip_blanks();
    const auto is_letter = [](unsigned char c) { return std::isalpha(c) != 0 || c == '_'; };
    std::size_t end = at_;
    while (end < text_.size() &&
           (is_letter(text_[end]) || (end > at_ && std::isdigit(text_[end] & 0xff) != 0))) {
      ++end;
    }
    return to_lower(text_.substr(at_, end - at_));
  }

  std::string take_word() {
    std::string word = peek_word();
    at_ += word.size();
    return word;
  }

  bool take_keyword(std::string_view keyword) {
    return peek_word() == keyword && !take_word().empty();
  }

  double number() {
    take("+");
    double value = 0;
    const auto [end, error] =
        std::from_chars(text_.data() + at_, text_.data() + text_.size(), value);
    if (error != std::errc()) fail(at_, "expected a number");
    if (!std::isfinite(value))
      fail(at_, "a threshold must be finite; `nan` and `inf` count those values");
    at_ = end - text_.data();
    take("%");
    return value;
  }

  std::optional<Comparison> comparison() {
    using enum Comparison;
    using Symbol = std::pair<std::string_view, Comparison>;
    for (const auto& [symbol, meaning] :
         {Symbol{"<=", less_equal}, Symbol{">=", greater_equal}, Symbol{"==", equal},
          Symbol{"!=", not_equal}, Symbol{"<", less}, Symbol{">", greater}}) {
      if (take(symbol)) return meaning;
    }
    if (take("=")) fail(at_ - 1, "write `==`, `<=` or `>=` to compare");
    return std::nullopt;
  }

  template <class Form>
  Condition joined(std::string_view keyword, Condition (Parser::*part)()) {
    Form form;
    do {
      form.parts.push_back((this->*part)());
    } while (take_keyword(keyword));
    return form.parts.size() == 1 ? std::move(form.parts[0]) : Condition{std::move(form)};
  }

  Condition any_of() { return joined<Condition::AnyOf>("or", &Parser::all_of); }
  Condition all_of() { return joined<Condition::AllOf>("and", &Parser::factor); }

  Condition factor() {
    if (++depth_ > deepest) fail(at_, fmt::format("nested more than {} deep", deepest));
    Condition condition;
    if (take_keyword("not")) {
      condition = {Condition::Not{{factor()}}};
    } else if (take("(")) {
      condition = any_of();
      expect(")");
    } else {
      condition = named();
    }
    --depth_;
    return condition;
  }

  Condition named() {
    const std::string word = take_word();
    const std::size_t start = at_ - word.size();
    if (word.empty()) fail(start, "expected a condition, as in `PATTERN if abs_max > 100`");
    if (is_one_of(word, "dtype role shape")) return attribute(word);
    if (const Statistic* statistic = find_statistic(word)) return threshold(*statistic, start);
    std::vector<std::string_view> known{"dtype", "role", "shape"};
    for (const Statistic& statistic : all_statistics()) known.push_back(statistic.name);
    for (const Preset& preset : all_presets()) {
      if (preset.name == word || is_one_of(word, preset.aliases)) return expand(preset, start);
      known.push_back(preset.name);
    }
    if (at_ < text_.size() && (text_[at_] == '.' || text_[at_] == '*')) {
      fail(start, "a pattern needs `if` after it, as in `fc1.* if abs_max > 100`");
    }
    fail_unknown(start, "statistic", word, known);
  }

  std::map<std::string, double, std::less<>> arguments(std::span<const std::string_view> names) {
    std::map<std::string, double, std::less<>> given;
    if (!take("(") || take(")")) return given;
    do {
      std::string name = take_word();
      const std::size_t start = at_ - name.size();
      if (name.empty() && given.size() >= names.size()) fail(start, "too many arguments");
      if (name.empty()) {
        name = names[given.size()];
      } else {
        if (!std::ranges::contains(names, name)) fail_unknown(start, "parameter", name, names);
        expect("=");
      }
      const double value = number();
      if (!given.emplace(name, value).second) fail(start, fmt::format("`{}` is given twice", name));
      const bool is_percent = name.contains("percent");
      if (is_percent && (value < 0 || value > 100)) fail(start, "a percentage lies from 0 to 100");
      if (value < 0 && (name.starts_with("abs_") || is_one_of(name, "rtol atol epsilon"))) {
        fail(start, fmt::format("`{}` cannot be negative", name));
      }
    } while (take(","));
    expect(")");
    return given;
  }

  Condition threshold(const Statistic& statistic, std::size_t start) {
    std::vector<std::string_view> names;
    for (const Parameter& parameter : statistic.parameters) {
      if (!parameter.name.empty()) names.push_back(parameter.name);
    }
    const auto given = arguments(names);
    Condition::Threshold form{&statistic, {}, Comparison::greater, 0};
    for (std::size_t i = 0; i < names.size(); ++i) {
      const auto found = given.find(names[i]);
      form.arguments[i] = found != given.end() ? found->second : statistic.parameters[i].fallback;
      if (std::isnan(form.arguments[i])) {
        fail(start, fmt::format("write `{}({})`", statistic.name, fmt::join(names, ", ")));
      }
    }
    if (const auto compared = comparison()) {
      form.comparison = *compared;
      form.limit = number();
    } else if (!statistic.stands_alone) {
      fail(at_, fmt::format("expected a comparison, as in `{} > 1`", statistic.name));
    }
    return {form};
  }

  Condition expand(const Preset& preset, std::size_t start) {
    std::vector<std::string_view> names;
    for (const Clause& clause : preset.clauses) names.push_back(clause.parameter);
    const auto given = arguments(names);
    const auto value_of = [&](const Clause& clause) {
      const auto found = given.find(clause.parameter);
      return found != given.end() ? fmt::to_string(found->second) : std::string(clause.fallback);
    };
    std::vector<std::string> parts;
    for (const Clause& clause : preset.clauses) {
      if (clause.text.empty() || value_of(clause).empty()) continue;
      std::string& text = parts.emplace_back(clause.text);
      for (const Clause& used : preset.clauses) {
        const std::string variable = fmt::format("${}", used.parameter);
        const std::size_t at = text.find(variable);
        if (at == std::string::npos) continue;
        if (value_of(used).empty())
          fail(start, fmt::format("`{}` needs `{}`", clause.parameter, used.parameter));
        text.replace(at, variable.size(), value_of(used));
      }
    }
    if (parts.empty() && preset.precondition.empty()) {
      fail(start, fmt::format("`{}` needs a threshold: {}", preset.name, fmt::join(names, ", ")));
    }
    std::string text = fmt::format("{}", fmt::join(parts, fmt::format(" {} ", preset.joiner)));
    if (!preset.precondition.empty()) {
      text = parts.empty() ? preset.precondition
                           : fmt::format("{} and ({})", preset.precondition, text);
    }
    return Parser(text, 0).parse();
  }

  Condition attribute(std::string_view which) {
    const auto compared = comparison();
    if (compared != Comparison::equal && compared != Comparison::not_equal) {
      fail(at_, fmt::format("`{}` takes `==` or `!=`", which));
    }
    Condition equal{which == "shape" ? shape_test() : which == "role" ? role_test() : dtype_test()};
    return compared == Comparison::equal ? equal : Condition{Condition::Not{{equal}}};
  }

  Condition::Predicate dtype_test() {
    const std::string word = take_word();
    if (const auto dtype = parse_dtype(word)) {
      return [dtype](const Observation& x) { return x.dtype == dtype; };
    }
    std::vector<std::string_view> known(dtype_count);
    for (int i = 0; i < dtype_count; ++i) known[i] = name(static_cast<DType>(i));
    fail_unknown(at_ - word.size(), "dtype", word, known);
  }

  Condition::Predicate role_test() {
    const std::string word = take_word();
    const auto* found = std::ranges::find(role_names, word);
    if (found == role_names.end()) fail_unknown(at_ - word.size(), "role", word, role_names);
    return [found](const Observation& x) { return name(x.role) == *found; };
  }

  Condition::Predicate shape_test() {
    constexpr double any = -1;
    std::vector<double> extents;
    const std::string_view closing = take("(") ? ")" : "]";
    if (closing == "]") expect("[");
    while (!take(closing)) {
      extents.push_back(take("*") ? any : number());
      if (!take(",")) {
        expect(closing);
        break;
      }
    }
    return [extents](const Observation& x) {
      return std::ranges::equal(extents, x.shape, [](double wanted, std::int64_t extent) {
        return wanted == any || wanted == static_cast<double>(extent);
      });
    };
  }

  std::string_view text_;
  std::size_t at_;
  int depth_ = 0;
};

}  // namespace

Condition parse_condition(std::string_view rule, std::size_t start) {
  return Parser(rule, start).parse();
}

void throw_at(std::string_view rule, std::size_t offset, std::string_view problem) {
  const std::size_t column = fmt::formatted_size("{}", printable(rule.substr(0, offset)));
  throw SyntaxError(
      fmt::format("{}\n  {}\n  {:>{}}", printable(problem), printable(rule), '^', column + 1));
}

}  // namespace tensorblame
