#include <fmt/format.h>
#include <fmt/ranges.h>

#include <unordered_map>

#include "owned/tensor_state.h"
#include "tensorblame/fork_safe_mutex.h"

namespace tensorblame {
namespace {

// By the state of the tensor that each belongs to, which removes its entry as it dies. A gradient
// is always destroyed after the lock is let go, since it may have an entry of its own.
using Gradients = std::unordered_map<const void*, Tensor>;
Gradients& gradients = *new Gradients;

thread_local bool gradients_are_enabled = true;

Gradients::node_type take(const void* state) {
  const std::scoped_lock lock(fork_safe_mutex<Gradients>());
  return gradients.extract(state);
}

}  // namespace

Tensor::State::~State() {
  if (has_had_gradient) take(this);
}

void Tensor::set_gradient(const Tensor& gradient) {
  if (gradient.shape() != shape()) {
    throw Error(fmt::format("a gradient of shape [{}] does not fit a tensor of shape [{}]",
                            fmt::join(gradient.shape(), ", "), fmt::join(shape(), ", ")));
  }
  if (!gradients_are_enabled) return;
  const auto replaced = take(state_.get());
  const std::scoped_lock lock(fork_safe_mutex<Gradients>());
  state_->has_had_gradient = true;
  gradients.emplace(state_.get(), gradient);
}

std::optional<Tensor> Tensor::gradient() const {
  const std::scoped_lock lock(fork_safe_mutex<Gradients>());
  const auto found = gradients.find(state_.get());
  return found != gradients.end() ? std::optional(found->second) : std::nullopt;
}

void Tensor::clear_gradient() { take(state_.get()); }

void Tensor::clear_all_gradients() {
  Gradients cleared;
  const std::scoped_lock lock(fork_safe_mutex<Gradients>());
  cleared.swap(gradients);
}

bool Tensor::enable_gradients(bool enabled) {
  return std::exchange(gradients_are_enabled, enabled);
}

}  // namespace tensorblame
