#include "watch/condition.h"

#include <algorithm>

namespace tensorblame {

Truth evaluate(const Condition& condition, const Observation& tensor, const Previous& previous,
               std::vector<MeasuredStatistic>& measured) {
  const auto evaluate_form = [&]<class Form>(const Form& form) -> Truth {
    if constexpr (std::is_same_v<Form, Condition::Threshold>) {
      const auto [value, error, low, high] =
          form.statistic->measure(tensor, previous, form.arguments);
      if (error != 0 || std::isnan(value)) return {.error = error};
      // An estimate settles nothing if the truth could be on either side of the limit.
      if (low <= form.limit && form.limit <= high) return {.error = no_values};
      if (!std::ranges::contains(measured, form.statistic->name, &MeasuredStatistic::name)) {
        measured.push_back({form.statistic->name, value});
      }
      return {holds(value, form.comparison, form.limit)};
    } else if constexpr (std::is_same_v<Form, Condition::Predicate>) {
      return {form(tensor)};
    } else if constexpr (std::is_same_v<Form, Condition::Not>) {
      const Truth inner = evaluate(form.parts[0], tensor, previous, measured);
      return {inner.error == 0 && !inner.holds, inner.error};
    } else {
      constexpr bool settles = std::is_same_v<Form, Condition::AnyOf>;
      unsigned error = 0;
      for (const Condition& part : form.parts) {
        const Truth truth = evaluate(part, tensor, previous, measured);
        if (truth.error == 0 && truth.holds == settles) return truth;
        error |= truth.error;
      }
      return {error == 0 && !settles, error};
    }
  };
  return std::visit(evaluate_form, condition.form);
}

Statistic::Needs needs_of(const Condition& condition) {
  const auto needs_of_form = []<class Form>(const Form& form) {
    if constexpr (std::is_same_v<Form, Condition::Threshold>) {
      return form.statistic->needs;
    } else {
      auto most = Statistic::Needs::summary;
      if constexpr (!std::is_same_v<Form, Condition::Predicate>) {
        for (const Condition& part : form.parts) most = std::max(most, needs_of(part));
      }
      return most;
    }
  };
  return std::visit(needs_of_form, condition.form);
}

}  // namespace tensorblame
