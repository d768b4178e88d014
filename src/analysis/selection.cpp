#include "analysis/selection.h"

#include "formats/input.h"
#include "tensor/words.h"
#include "watch/pattern.h"

namespace tensorblame {
namespace {

using Filter = std::function<bool(const Item&)>;

Filter range_filter(std::string_view text, std::int64_t Item::* field, std::string_view what) {
  return [field, ranges = Ranges(text, what)](const Item& item) {
    return ranges.contains(item.*field);
  };
}

Filter line_filter(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  const auto line = parse_integer(text.substr(colon + 1));
  const std::string file(!line ? text : colon == text.npos ? "" : text.substr(0, colon));
  return [=](const Item& item) {
    return (!line || item.line == *line) &&
           (file.empty() || item.file == file || item.file.ends_with("/" + file));
  };
}

class Selected : public Source {
 public:
  Selected(std::unique_ptr<Source> whole, Filter filter)
      : whole_(std::move(whole)), filter_(std::move(filter)) {}

  std::vector<std::string> for_each(const std::function<void(Item&)>& visit) const override {
    return whole_->for_each([&](Item& item) {
      if (filter_(item)) visit(item);
    });
  }

  std::shared_ptr<const Trace> trace() const override { return whole_->trace(); }

 private:
  std::unique_ptr<Source> whole_;
  Filter filter_;
};

}  // namespace

Ranges::Ranges(std::string_view text, std::string_view what) {
  if (text.empty()) return;
  for (const std::string_view part : split(text, ',')) {
    const std::size_t dash = part.find('-');
    const auto first = parse_integer(trim(part.substr(0, dash)));
    const auto last = dash == part.npos           ? first
                      : trim(part).ends_with('-') ? INT64_MAX
                                                  : parse_integer(trim(part.substr(dash + 1)));
    if (!first || !last || *last < *first)
      throw Error(fmt::format("\"{}\" is not a list of {}s such as 0,5-8", text, what));
    ranges_.emplace_back(*first, *last);
  }
}

Filter make_filter(const Selection& selection) {
  std::vector<Filter> parts;
  std::vector<std::shared_ptr<Pattern>> names(selection.names.size());
  std::ranges::transform(selection.names, names.begin(),
                         [](const auto& text) { return std::make_shared<Pattern>(text); });
  if (!names.empty()) {
    parts.emplace_back([names](const Item& item) {
      return std::ranges::any_of(names,
                                 [&](const auto& pattern) { return pattern->matches(item.name); });
    });
  }
  if (!selection.steps.empty()) parts.push_back(range_filter(selection.steps, &Item::step, "step"));
  if (!selection.ranks.empty()) parts.push_back(range_filter(selection.ranks, &Item::rank, "rank"));
  if (!selection.line.empty()) parts.push_back(line_filter(selection.line));
  if (!selection.op.empty()) {
    parts.emplace_back([pattern = std::make_shared<Pattern>(selection.op)](const Item& item) {
      return pattern->matches(item.op) || pattern->matches(item.op.substr(item.op.rfind(':') + 1));
    });
  }
  return [parts](const Item& item) {
    return std::ranges::all_of(parts, [&](const Filter& part) { return part(item); });
  };
}

std::unique_ptr<Source> select(std::unique_ptr<Source> source, const Selection& selection) {
  return std::make_unique<Selected>(std::move(source), make_filter(selection));
}

}  // namespace tensorblame
