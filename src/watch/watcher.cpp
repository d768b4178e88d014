#include "watch/watcher.h"

#include <fmt/format.h>

#include "tensor/words.h"
#include "watch/builtin.h"

namespace tensorblame {

RuleId Watcher::add(Rule rule) {
  const auto needs = needs_of(rule.condition());
  const RuleStatus status{next_id_, rule.text()};
  rules_.push_back({std::move(rule), needs, status});
  ++rules_version_;
  return next_id_++;
}

bool Watcher::remove(RuleId id) {
  ++rules_version_;
  return std::erase_if(rules_, [id](const Watched& watched) { return watched.status.id == id; }) >
         0;
}

std::vector<RuleStatus> Watcher::statuses() const {
  std::vector<RuleStatus> all(rules_.size());
  std::ranges::transform(rules_, all.begin(), &Watched::status);
  return all;
}

bool Watcher::needs_values(std::string_view tensor) {
  return !rules_.empty() && track_of(tensor).needs != Statistic::Needs::summary;
}

const Watcher::Memory* Watcher::latest(std::string_view tensor) const {
  const auto found = tracks_.find(tensor);
  return found != tracks_.end() && found->second.latest.exists ? &found->second.latest : nullptr;
}

void Watcher::forget_tensors() {
  tracks_.clear();
  named_bytes_ = kept_bytes_ = 0;
}

Watcher::Track& Watcher::track_of(std::string_view tensor) {
  auto found = tracks_.find(tensor);
  if (found == tracks_.end() && tracks_.size() < most_names)
    found = tracks_.emplace(tensor, Track{}).first;
  Track& track = found != tracks_.end() ? found->second : overflow_ = {};
  if (track.rules_version == rules_version_) return track;
  track.rules_version = rules_version_;
  track.rules.clear();
  track.needs = Statistic::Needs::summary;
  const std::string name(tensor);
  for (std::uint32_t i = 0; i < rules_.size(); ++i) {
    if (!rules_[i].rule.matches(name)) continue;
    track.rules.push_back(i);
    track.needs = std::max(track.needs, rules_[i].needs);
  }
  return track;
}

void Watcher::check(const Observation& tensor, std::vector<Hit>& hits, SampledUpdate update) {
  Track& track = track_of(tensor.name);
  if (options_.builtin_rules) {
    check_builtins(tensor, track, hits);
    check_consistency(tensor, track, hits);
  }
  if (track.needs == Statistic::Needs::previous_values && track.latest.exists &&
      track.latest.step != tensor.step) {
    if (track.previous_step != nullptr) drop_values(*track.previous_step);
    track.previous_step = std::make_unique<Memory>(track.latest);
    track.latest.values.reset();
  }
  Previous previous;
  if (const Memory* was = track.previous_step.get()) {
    previous = {&was->summary,      &was->shape, was->values ? &was->values->view() : nullptr,
                was->was_too_large, was->step,   update};
  }
  for (const std::uint32_t index : track.rules) {
    Watched& watched = rules_[index];
    measured_.clear();
    const Truth truth = evaluate(watched.rule.condition(), tensor, previous, measured_);
    ++watched.status.matches;
    watched.status.checks += truth.error == 0 ? 1 : 0;
    watched.status.hits += truth.holds ? 1 : 0;
    if (!truth.holds && truth.error == 0) continue;
    Hit& hit = hits.emplace_back(make_issue(watched.rule.text(),
                                            truth.holds ? watched.rule.severity() : Severity::info,
                                            tensor, describe_unchecked(truth.error)));
    hit.rule_id = watched.status.id;
    hit.error = truth.error;
    for (const auto& [statistic, value] : measured_)
      hit.actual.push_back({std::string(statistic), value});
  }
  if (&track == &overflow_) {
    ++forgotten_;
  } else {
    remember(tensor, track);
  }
}

void Watcher::check_builtins(const Observation& tensor, Track& track,
                             std::vector<Hit>& hits) const {
  const std::uint32_t held = std::exchange(track.builtins_holding, 0);
  std::uint32_t bit = 1;
  for (const BuiltinRule& rule : builtin_rules()) {
    bit <<= 1;
    const auto severity = rule.test(tensor);
    if (!severity) continue;
    track.builtins_holding |= bit;
    if ((held & bit) != 0 && *severity < Severity::error) continue;
    Hit& hit = hits.emplace_back(make_issue(rule.name, *severity, tensor, ""));
    for (const std::string_view word : split(rule.statistics, ' ')) {
      const Statistic& statistic = *find_statistic(word);
      hit.actual.push_back({std::string(statistic.name), statistic.measure(tensor, {}, {}).value});
    }
    if (tensor.summary.first_bad >= 0 && is_one_of(rule.name, "nan inf")) {
      hit.actual.push_back({"first_bad", static_cast<double>(tensor.summary.first_bad)});
      hit.message = "first at " + format_shape(unravel(tensor.summary.first_bad, tensor.shape));
    }
  }
}

/// Compares a tensor with its earlier self, and a gradient with its weight.
void Watcher::check_consistency(const Observation& tensor, const Track& track,
                                std::vector<Hit>& hits) const {
  const Memory* other = track.latest.exists ? &track.latest : nullptr;
  std::string_view whose = "it had";
  bool is_gradient_of_other = false;
  if (tensor.role == Role::gradient && tensor.name.ends_with(".grad")) {
    if (const Memory* weight = latest(tensor.name.substr(0, tensor.name.rfind('.')))) {
      std::tie(other, whose, is_gradient_of_other) = std::tuple(weight, "its tensor has", true);
    }
  }
  if (other == nullptr || !tensor.op.empty()) return;
  // A gradient may well be kept in a wider type than its weight.
  const DType dtype = track.latest.exists ? track.latest.dtype : tensor.dtype;
  if (dtype != tensor.dtype) {
    hits.push_back(
        make_issue("dtype_mismatch", Severity::warning, tensor,
                   fmt::format("it is {}, and was {}", name(tensor.dtype), name(dtype))));
  }
  if ((is_gradient_of_other || tensor.role == Role::weight) && other->shape != tensor.shape) {
    hits.push_back(make_issue("shape_mismatch",
                              is_gradient_of_other ? Severity::error : Severity::warning, tensor,
                              fmt::format("it has shape {}, and {} {}", format_shape(tensor.shape),
                                          whose, format_shape(other->shape))));
  }
}

void Watcher::remember(const Observation& tensor, Track& track) {
  Memory& memory = track.latest;
  const std::int64_t bytes = tensor.summary.count * itemsize(tensor.dtype);
  named_bytes_ += bytes - memory.summary.count * itemsize(memory.dtype);
  memory.exists = true;
  memory.dtype = tensor.dtype;
  memory.role = tensor.role;
  memory.step = tensor.step;
  memory.shape.assign(tensor.shape);
  memory.summary = tensor.summary;
  drop_values(memory);
  const bool wanted = options_.keep_values || track.needs == Statistic::Needs::previous_values;
  if (!wanted || tensor.values == nullptr) return;
  memory.was_too_large = kept_bytes_ + bytes > options_.kept_bytes_limit;
  if (memory.was_too_large) return;
  memory.values = Tensor::copy_of(*tensor.values);
  kept_bytes_ += bytes;
}

void Watcher::drop_values(Memory& memory) {
  if (memory.values) kept_bytes_ -= memory.values->nbytes();
  memory.values.reset();
}

}  // namespace tensorblame
