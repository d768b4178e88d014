#include "analysis/echoes.h"

namespace tensorblame {
namespace {

/// A module's output comes within a few ops of the one that computed it.
constexpr std::size_t most_remembered = 64;

/// `inner` is a module's name, or an op's output such as "mlp.0:addmm".
bool lies_within(std::string_view inner, std::string_view module) {
  return inner.size() > module.size() && inner.starts_with(module) &&
         (inner[module.size()] == '.' || inner[module.size()] == ':');
}

bool is_same_number(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

}  // namespace

bool Echoes::is_echo(std::string_view rule, const Item& item) {
  if (item.role != Role::activation) return false;
  const Summary& s = *item.summary;
  std::vector<double> marks{s.min, s.max, s.mean, s.std};
  for (const std::int64_t count : {item.rank, item.step, s.count, s.nan, s.zero, s.negative})
    marks.push_back(static_cast<double>(count));
  return add({std::string(rule), item.name, !item.is_intermediate && item.name == item.op,
              std::move(marks)});
}

bool Echoes::is_echo(const Hit& hit) {
  if (hit.actual.empty()) return false;
  std::vector<double> marks{static_cast<double>(hit.step)};
  for (const Measurement& measurement : hit.actual) marks.push_back(measurement.value);
  return add({hit.rule, hit.tensor, hit.tensor == hit.op, std::move(marks)});
}

bool Echoes::add(Sighting sighting) {
  const auto is_original = [&](const Sighting& earlier) {
    const bool is_inner = sighting.is_whole_model ? !earlier.is_whole_model
                                                  : lies_within(earlier.tensor, sighting.tensor);
    return is_inner && earlier.rule == sighting.rule &&
           std::ranges::equal(earlier.marks, sighting.marks, is_same_number);
  };
  if (std::ranges::any_of(recent_, is_original)) return true;
  if (recent_.size() == most_remembered) recent_.pop_back();
  recent_.push_front(std::move(sighting));
  return false;
}

}  // namespace tensorblame
