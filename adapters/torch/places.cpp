#include "places.h"

#include <ATen/record_function.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <vector>

#include "tensorblame/fork_safe_mutex.h"
#include "tensorblame/recorder.h"

namespace tensorblame::pytorch {
namespace {

/// The places of the latest autograd nodes. Backward may run on another thread than forward did.
class ForwardPlaces {
 public:
  static ForwardPlaces& instance() {
    static auto* places = new ForwardPlaces;
    return *places;
  }

  void put(std::uint64_t thread, std::uint64_t sequence, const Place& place) {
    const std::scoped_lock lock(mutex_);
    const std::uint64_t key = key_of(thread, sequence);
    slots_[key % capacity] = {key, place.site, place.detail, place.module};
  }

  std::optional<Place> find(std::uint64_t thread, std::uint64_t sequence) {
    const std::scoped_lock lock(mutex_);
    // An in-place op on a view makes a few more nodes after the one that it announced.
    for (std::uint64_t back = 0; back <= std::min<std::uint64_t>(sequence, 3); ++back) {
      const std::uint64_t key = key_of(thread, sequence - back);
      const Slot& slot = slots_[key % capacity];
      if (slot.key == key) return Place{slot.site, slot.detail, slot.module};
    }
    return std::nullopt;
  }

 private:
  struct Slot {
    std::uint64_t key;
    const Site* site;
    const Site* detail;
    const Name* module;
  };
  static constexpr std::size_t capacity = 1 << 18;

  /// Consecutive nodes take consecutive slots, and each thread starts somewhere else.
  static std::uint64_t key_of(std::uint64_t thread, std::uint64_t sequence) {
    return (thread + 1) * 0x9e3779b97f4a7c15 + sequence;
  }

  std::mutex& mutex_ = fork_safe_mutex<ForwardPlaces>();
  std::vector<Slot> slots_ = std::vector<Slot>(capacity);
};

/// The place of the forward op that made a node, or of the call to backward if it is not known.
const Place& place_of_node(const torch::autograd::Node& node, Host* host) {
  thread_local const torch::autograd::Node* last_node = nullptr;
  thread_local std::uint64_t last_sequence = 0;
  thread_local Place place;
  if (&node == last_node && node.sequence_nr() == last_sequence) return place;
  last_node = &node;
  last_sequence = node.sequence_nr();
  const auto forward = ForwardPlaces::instance().find(node.thread_id(), node.sequence_nr());
  place = forward ? *forward : host != nullptr ? host->locate(false).place : Place{};
  place.node = intern(node.name());
  place.phase = Phase::backward;
  return place;
}

}  // namespace

Place current_place() {
  Host* host = recorder::host();
  const auto node = torch::autograd::get_current_node();
  const Host::Position position = host != nullptr ? host->locate(node != nullptr) : Host::Position{};
  Place place = position.place;
  if (node != nullptr && position.caller != Host::Caller::recomputation) {
    const Site* running = place.detail != nullptr ? place.detail : place.site;
    place = place_of_node(*node, host);
    if (position.caller == Host::Caller::backward_code && running != nullptr) place.detail = running;
  } else if (const OptimizerStep& step = optimizer_step(); step.depth > 0 && node == nullptr) {
    // A step may call back into the model, as L-BFGS and Lightning do.
    if (place.module == nullptr && !c10::GradMode::is_enabled()) {
      place.phase = Phase::optimizer;
      place.node = step.optimizer;
    }
  }
  return place;
}

void remember_forward(std::int64_t sequence_number, const Place& place) {
  ForwardPlaces::instance().put(at::RecordFunction::currentThreadId(), sequence_number, place);
}

bool in_backward() { return torch::autograd::get_current_node() != nullptr; }

OptimizerStep& optimizer_step() {
  thread_local OptimizerStep step;
  return step;
}

}  // namespace tensorblame::pytorch
