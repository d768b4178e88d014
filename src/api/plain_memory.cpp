#include "api/plain_memory.h"

#include <fmt/format.h>

#include <map>
#include <mutex>

#include "analysis/blame/op_type.h"
#include "analysis/blame/taint.h"
#include "tensorblame/recorder.h"

namespace tensorblame {

/// The span of memory that some overlapping views cover.
struct Allocation {
  const std::byte* begin;
  const std::byte* end;
  Buffer buffer;
  std::optional<std::pair<Operand, Place>> unread;  ///< Its latest write, if that was bad.
};

namespace {

class Allocations {
 public:
  static Allocations& instance() {
    static auto* const allocations = [] {
      recorder::before_finishing(release_unread_outputs);
      recorder::expect_named_outputs();
      return new Allocations;
    }();
    return *allocations;
  }

  std::shared_ptr<Allocation> describe(const View& view, Operand& operand) {
    operand.view = view;
    operand.base = view.bytes();
    const Extent extent = extent_of(operand);
    const std::scoped_lock lock(mutex_);
    auto allocation = cover(view.bytes() + extent.begin, view.bytes() + extent.end);
    operand.buffer = &allocation->buffer;
    operand.base = allocation->begin;
    operand.capacity = allocation->end - allocation->begin;
    return allocation;
  }

  /// Returns what it replaces.
  auto set_unread(Allocation& allocation, std::optional<std::pair<Operand, Place>> write) {
    const std::scoped_lock lock(mutex_);
    if (write) has_unread_ = true;
    return std::exchange(allocation.unread, std::move(write));
  }

  std::vector<std::shared_ptr<Allocation>> with_unread_writes() {
    const std::scoped_lock lock(mutex_);
    std::vector<std::shared_ptr<Allocation>> found;
    if (!std::exchange(has_unread_, false)) return found;
    for (const auto& [end, allocation] : by_end_) {
      if (allocation->unread) found.push_back(allocation);
    }
    return found;
  }

 private:
  std::shared_ptr<Allocation> cover(const std::byte* begin, const std::byte* end) {
    if (begin == end) return std::make_shared<Allocation>(Allocation{begin, end});
    if (by_end_.size() >= next_sweep_) sweep();
    const auto first = by_end_.upper_bound(begin);
    auto last = first;
    for (; last != by_end_.end() && last->second->begin < end; ++last) {
      if (last->second->begin <= begin && last->second->end >= end) return last->second;
    }
    auto joined = std::make_shared<Allocation>(Allocation{begin, end});
    if (first != last) {
      joined->begin = std::min(begin, first->second->begin);
      joined->end = std::max(end, std::prev(last)->first);
    }
    for (auto part = first; part != last; ++part) {
      recorder::absorb(joined->buffer, part->second->buffer, part->second->begin - joined->begin);
    }
    by_end_.erase(first, last);
    return by_end_[joined->end] = joined;
  }

  /// Frees are not seen, so clean memory is forgotten now and then.
  void sweep() {
    std::erase_if(by_end_, [](const auto& entry) {
      return recorder::snapshot(entry.second->buffer).taint == nullptr;
    });
    next_sweep_ = 2 * by_end_.size() + (1 << 16);
  }

  std::mutex mutex_;
  std::map<const std::byte*, std::shared_ptr<Allocation>> by_end_;
  std::size_t next_sweep_ = 1 << 16;
  bool has_unread_ = false;
};

void release(Allocation& allocation) {
  auto write = Allocations::instance().set_unread(allocation, std::nullopt);
  if (!write) return;
  write->first.lost = true;  // The memory may have been freed.
  recorder::reach(write->second, write->first, Result::host);
}

}  // namespace

Place place_of(const Location& where, std::string_view scope) {
  return {.site = where.file.empty() ? nullptr : intern(where.file, where.line, where.function),
          .module = scope.empty() ? nullptr : intern(scope)};
}

void record_plain_tensor(std::string_view name, const View& view, const Summary& summary, Role role,
                         const Place& place) {
  recorder::observe(intern(name), role, view, place, &summary);
  if (view.data == nullptr) return;
  Operand operand;
  const auto allocation = Allocations::instance().describe(view, operand);
  Allocations::instance().set_unread(*allocation, std::nullopt);
  if (summary.non_finite() == 0) return;
  recorder::label(*operand.buffer, Role::activation, intern(name));
  constexpr std::array results{Result::host, Result::parameter, Result::gradient,
                               Result::statistic};
  recorder::reach(place, operand, results.at(static_cast<std::size_t>(role)));
}

void release_unread_outputs() {
  for (const auto& allocation : Allocations::instance().with_unread_writes()) release(*allocation);
}

PlainOp::PlainOp(const OpType* type, std::span<const Named> inputs, const Place& place)
    : op_{.type = type, .place = place}, inputs_(inputs.size()) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto& [name, view] = inputs[i];
    views_.push_back(view);
    held_.push_back(Allocations::instance().describe(view, inputs_[i]));
    Allocations::instance().set_unread(*held_.back(), std::nullopt);
    inputs_[i].argument = intern(name.empty() ? fmt::format("input{}", i) : name)->text;
    inputs_[i].access = Access::updated;  // Until the outputs show otherwise.
  }
  op_.inputs = inputs_;
  if (!inputs.empty() && inputs[0].view.rank() > 0 && type->flow == Flow::rows) {
    op_.axes = std::uint64_t{1} << std::min<std::size_t>(inputs[0].view.rank() - 1, 63);
  }
  recorder::prepare(op_);
}

void PlainOp::finish(std::span<const Named> outputs, std::span<const Summary> summaries,
                     const OpTrace& trace, std::int64_t start) {
  std::vector<Operand> written(outputs.size());
  std::vector<std::shared_ptr<Allocation>> targets;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    targets.push_back(Allocations::instance().describe(outputs[i].view, written[i]));
    release(*targets.back());
    written[i].access = Access::written;
    written[i].summary = summaries[i];
  }
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const auto overlaps = [&](const auto& target) {
      return target->begin < held_[i]->end && held_[i]->begin < target->end;
    };
    if (std::ranges::any_of(targets, overlaps)) continue;
    held_[i] = Allocations::instance().describe(views_[i], inputs_[i]);
    inputs_[i].access = Access::read;
    inputs_[i].lost = outputs.empty();  // A scope that ends by itself may have outlived its inputs.
  }
  op_.outputs = written;
  op_.start = start;
  op_.duration = trace.duration;
  op_.failed = !trace.failure.empty();
  op_.is_summarized = true;
  recorder::record(op_);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].name.empty()) {
      recorder::observe(intern(trace.outputs[i].name), Role::activation, outputs[i].view, op_.place,
                        &summaries[i], op_.type->name);
    }
    if (summaries[i].non_finite() > 0)
      Allocations::instance().set_unread(*targets[i], {{written[i], op_.place}});
  }
}

}  // namespace tensorblame
