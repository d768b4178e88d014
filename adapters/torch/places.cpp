#include "places.h"

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/tensor.h>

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

  void put(std::uint64_t thread, std::uint64_t first, std::uint64_t end, const Place& place) {
    const std::scoped_lock lock(mutex_);
    for (std::uint64_t sequence = first; sequence < end; ++sequence) {
      const std::uint64_t key = key_of(thread, sequence);
      slots_[key % capacity] = {key, place.site, place.detail, place.module};
    }
  }

  std::optional<Place> find(std::uint64_t thread, std::uint64_t sequence) {
    const std::scoped_lock lock(mutex_);
    const std::uint64_t key = key_of(thread, sequence);
    const Slot& slot = slots_[key % capacity];
    if (slot.key != key) return std::nullopt;
    return Place{slot.site, slot.detail, slot.module};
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

  LightMutex& mutex_ = fork_safe_mutex<ForwardPlaces>();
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
  // An in-place op on a view has its node wrapped in one that is made later.
  const auto* wrapper = typeid(node) == typeid(torch::autograd::CopySlices)
                            ? static_cast<const torch::autograd::CopySlices*>(&node)
                            : nullptr;
  const torch::autograd::Node& origin = wrapper != nullptr && wrapper->fn ? *wrapper->fn : node;
  const auto forward = ForwardPlaces::instance().find(origin.thread_id(), origin.sequence_nr());
  place = forward ? *forward : host != nullptr ? host->locate(Host::Query::op).place : Place{};
  place.node = intern(origin.name());
  place.phase = Phase::backward;
  return place;
}

/// torch.optim wraps each step in a scope named "Optimizer.step#Adam.step". Unlike its hooks, the
/// scope also ends when the step raises.
constexpr std::string_view step_scope = "Optimizer.step#";

std::unique_ptr<at::ObserverContext> on_scope_start(const at::RecordFunction& event) {
  std::string_view name = event.name();
  if (!name.starts_with(step_scope)) return nullptr;
  name.remove_prefix(step_scope.size());
  OptimizerStep& step = optimizer_step();
  if (step.depth++ == 0) step.ops_before = recorder::latest_op();
  step.optimizer = intern(name.substr(0, name.find('.')));
  if (recorder::active()) recorder::expect_steps();
  return nullptr;
}

void on_scope_end(const at::RecordFunction& event, at::ObserverContext* /*context*/) {
  if (std::string_view(event.name()).starts_with(step_scope)) --optimizer_step().depth;
}

}  // namespace

Place current_place() {
  Host* host = recorder::host();
  const auto node = torch::autograd::get_current_node();
  const Host::Position position =
      host != nullptr
          ? host->locate(node != nullptr ? Host::Query::op_in_backward : Host::Query::op)
          : Host::Position{};
  Place place = position.place;
  if (node != nullptr && position.caller != Host::Caller::recomputation) {
    const Site* running = place.detail != nullptr ? place.detail : place.site;
    place = place_of_node(*node, host);
    if (position.caller == Host::Caller::backward_code && running != nullptr)
      place.detail = running;
  } else if (const OptimizerStep& step = optimizer_step(); step.depth > 0 && node == nullptr) {
    // A step may call back into the model, as L-BFGS and Lightning do.
    if (place.module == nullptr && !c10::GradMode::is_enabled()) {
      place.phase = Phase::optimizer;
      place.node = step.optimizer;
    }
  }
  return place;
}

Place place_of_op() {
  const Place place = current_place();
  thread_local std::uint64_t nodes_placed = 0;
  const std::uint64_t nodes = at::sequence_number::peek();
  if (nodes == nodes_placed) return place;
  // With gradients off, a new node is that of a custom Function whose forward is running.
  Host* host = recorder::host();
  const Place made_at = c10::GradMode::is_enabled() || host == nullptr
                            ? place
                            : host->locate(Host::Query::function_call).place;
  // Only views make nodes without an op. Any more than this were made before recording began.
  constexpr std::uint64_t most_views = 64;
  ForwardPlaces::instance().put(at::RecordFunction::currentThreadId(),
                                std::max(nodes_placed, nodes - std::min(nodes, most_views)), nodes,
                                made_at);
  nodes_placed = nodes;
  return place;
}

void watch_optimizer_steps() {
  [[maybe_unused]] static const at::CallbackHandle handle =
      at::addGlobalCallback(at::RecordFunctionCallback(on_scope_start, on_scope_end)
                                .scopes({at::RecordScope::USER_SCOPE}));
}

void note_unreadable(const Unreadable& tensor, const Site* site) {
  Host* host = recorder::host();
  if (host != nullptr && host->locate(Host::Query::op).caller == Host::Caller::compiler) return;
  recorder::note_unobserved(tensor.what, site, tensor.missed);
}

bool in_backward() { return torch::autograd::get_current_node() != nullptr; }

OptimizerStep& optimizer_step() {
  thread_local OptimizerStep step;
  return step;
}

}  // namespace tensorblame::pytorch
