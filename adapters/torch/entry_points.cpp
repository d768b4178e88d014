// What python/tensorblame/_torch/ calls, for the events that only Python can see. A tensor is
// passed as its `_cdata`, which keeps this adapter clear of Python's headers.
#include <deque>
#include <span>
#include <unordered_map>

#include "hook.h"
#include "pending_op.h"
#include "places.h"
#include "registration.h"
#include "tensors.h"
#include "thread_team.h"

namespace tensorblame::pytorch {
namespace {

at::TensorBase borrow(c10::TensorImpl* impl) {
  return at::TensorBase(
      c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(impl));
}

template <class Body>
void if_recording(Body body) {
  if (recorder::active()) guarded(body);
}

template <class Use>
void with_operand(c10::TensorImpl* tensor, Use use) {
  if_recording([&] {
    if (Operand operand; describe(borrow(tensor), operand) != Readable::no) use(operand);
  });
}

/// Records a parameter, or its gradient, under the parameter's name. A DTensor's gradient is not
/// that of its local tensor, and so must be given.
void observe_parameter(const at::TensorBase& parameter, std::size_t number, Role role,
                       const Place& place, c10::TensorImpl* given_gradient = nullptr) {
  Operand operand;
  if (describe(parameter, operand) == Readable::no) return;
  Buffer buffer = recorder::snapshot(*operand.buffer);
  const Name* name =
      buffer.name != nullptr ? buffer.name : intern("parameter" + std::to_string(number));
  if (role == Role::gradient) {
    const at::TensorBase gradient = given_gradient != nullptr
                                        ? borrow(given_gradient)
                                        : at::TensorBase(parameter.unsafeGetTensorImpl()->grad());
    if (!gradient.defined() || describe(gradient, operand) == Readable::no) return;
    thread_local std::unordered_map<const Name*, const Name*> gradient_names;
    const Name*& known = gradient_names[name];
    name = known != nullptr ? known : known = intern(name->text + ".grad");
    buffer = recorder::snapshot(*operand.buffer);
    if (buffer.phase == Phase::forward) buffer.whole.reset();
  }
  if (!buffer.whole || buffer.whole->count != operand.view.size()) {
    buffer.whole = summarize(operand.view, intra_op_threads());
  }
  recorder::observe(name, role, operand.view, place, &*buffer.whole, nullptr, buffer.replica_of);
}

void observe_parameters(std::span<c10::TensorImpl*> parameters, Role role,
                        c10::TensorImpl** gradients) {
  const Place place = current_place();
  for (std::size_t i = 0; i < parameters.size(); ++i)
    observe_parameter(borrow(parameters[i]), i, role, place,
                      gradients != nullptr ? gradients[i] : nullptr);
}

/// It is read in skipped steps too, where that does not mean waiting for a GPU.
template <class Use>
void with_loss(c10::TensorImpl* tensor, Use use) {
  // Checkpointing calls backward on activations from inside the real backward.
  if (!recorder::is_open() || in_backward() || !(recorder::active() || tensor->is_cpu())) return;
  guarded([&] {
    if (Operand loss; describe(borrow(tensor), loss) != Readable::no) use(loss);
  });
}

void observe_loss(const Operand& loss) {
  static const Name* const name = intern("loss");
  static const Name* const backward = intern("backward");
  if (loss.view.size() == 1)
    recorder::observe(name, Role::statistic, loss.view, current_place(), nullptr, backward);
}

/// A compiled graph, recorded as one op.
struct Region {
  KeepBuffers keep_buffers;
  std::deque<at::TensorBase> written;
  PendingOp pending;
  std::int64_t start = now();
  Muted muted;
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void tensorblame_attach() {
  guarded([] {
    register_kernels();
    watch_optimizer_steps();
  });
}

void tensorblame_detach() {
  guarded([] { forget_buffers(Staleness::recording); });
}

void tensorblame_name_tensor(c10::TensorImpl* tensor, const char* text, bool is_parameter) {
  with_operand(tensor, [&](const Operand& operand) {
    const Name* name = intern(text);
    const Buffer before = recorder::snapshot(*operand.buffer);
    name_tensor(borrow(tensor), name, is_parameter ? Role::weight : Role::statistic);
    const bool is_new = before.name != name || !before.seen;
    if (is_parameter && is_new) observe_parameter(borrow(tensor), 0, Role::weight, {});
  });
}

void tensorblame_observe_output(c10::TensorImpl* tensor, const char* name, const char* module) {
  with_operand(tensor, [&](const Operand& output) {
    const Summary summary = summarize(output.view, intra_op_threads());
    recorder::observe(intern(name), Role::activation, output.view, current_place(), &summary,
                      intern(module));
  });
}

void tensorblame_observe_gradients(c10::TensorImpl** parameters, std::size_t count) {
  if_recording([&] { observe_parameters({parameters, count}, Role::gradient, nullptr); });
}

void tensorblame_observe_loss(c10::TensorImpl* tensor) { with_loss(tensor, observe_loss); }

void tensorblame_reach_loss(c10::TensorImpl* tensor) {
  with_loss(tensor,
            [](const Operand& loss) { recorder::reach(current_place(), loss, Result::loss); });
}

void tensorblame_declare_replica(c10::TensorImpl* tensor, int lowest_rank) {
  guarded([&] {
    if (Operand operand; describe(borrow(tensor), operand) != Readable::no)
      recorder::declare_replica(*operand.buffer, lowest_rank);
  });
}

void tensorblame_reach_file(c10::TensorImpl* tensor) {
  with_operand(tensor,
               [](const Operand& saved) { recorder::reach(current_place(), saved, Result::file); });
}

void tensorblame_save_storage(c10::StorageImpl* storage) {
  if_recording([&] {
    Operand saved;
    if (!describe(storage, saved)) return;
    recorder::reach(current_place(), saved, Result::file);
    recorder::send(saved);  // Another process may load it, as the collectives of objects do.
  });
}

void tensorblame_send(c10::TensorImpl* tensor) { with_operand(tensor, recorder::send); }

void tensorblame_drain() { if_recording(recorder::drain); }

/// Inside a compiled region, the graph's outputs are checked as the region's.
void tensorblame_replay_cuda_graph() {
  if_recording([] {
    recorder::note_unobserved(intern("replays of CUDA graphs"), current_place().site,
                              Muted::already() ? Missed::detail : Missed::work);
  });
}

bool tensorblame_is_in_optimizer_step() { return optimizer_step().depth > 0; }

void tensorblame_expect_steps() { guarded(recorder::expect_steps); }

void tensorblame_expect_scaled_gradients() { guarded(recorder::expect_scaled_gradients); }

bool tensorblame_step_needs_checking() {
  bool is_bad = false;
  guarded([&] { is_bad = optimizer_step().depth <= 1 && recorder::take_bad_update(); });
  return is_bad;
}

/// `tensor` is the gradient of `parameter`, or the optimizer's state for it under `state_key`.
void tensorblame_check_update(c10::TensorImpl* parameter, c10::TensorImpl* tensor,
                              const char* state_key) {
  with_operand(parameter, [&](const Operand& weight) {
    const Buffer buffer = recorder::snapshot(*weight.buffer);
    const OptimizerStep& step = optimizer_step();
    if (buffer.writer.op <= step.ops_before) return;  // The optimizer passed over it.
    with_operand(tensor, [&](const Operand& operand) {
      if (buffer.name != nullptr) {
        const std::string name =
            buffer.name->text + "." + (state_key != nullptr ? state_key : "grad");
        recorder::label(*operand.buffer, state_key != nullptr ? Role::statistic : Role::gradient,
                        intern(name));
      }
      Place place = current_place();
      place.phase = Phase::optimizer;
      place.node = step.optimizer;
      recorder::reach(place, operand, state_key != nullptr ? Result::statistic : Result::gradient);
    });
  });
}

void tensorblame_complete_step(c10::TensorImpl** parameters, c10::TensorImpl** gradients,
                               std::size_t count) {
  if (optimizer_step().depth > 1 || !recorder::is_open()) return;
  guarded([&] {
    if (!recorder::active()) {
      recorder::complete_step();
      if (recorder::active()) forget_buffers(Staleness::steps);
      return;
    }
    observe_parameters({parameters, count}, Role::gradient, gradients);
    recorder::complete_step(live_bytes());
    observe_parameters({parameters, count}, Role::weight, nullptr);
  });
}

/// For a run whose last steps were skipped, so that no recorded op will read their result.
void tensorblame_check_parameters(c10::TensorImpl** parameters, std::size_t count) {
  if (!recorder::is_open() || recorder::active()) return;
  guarded([&] {
    forget_buffers(Staleness::steps);
    for (c10::TensorImpl* parameter : std::span(parameters, count)) {
      if (Operand weight; describe(borrow(parameter), weight) != Readable::no)
        recorder::reach({}, weight, Result::parameter);
    }
  });
}

/// `inputs` ends with the `mutated` ones. Returns null if the region is not to be recorded.
Region* tensorblame_enter_region(c10::TensorImpl** inputs, std::size_t count, std::size_t mutated) {
  std::unique_ptr<Region> region;
  if (Muted::already()) return nullptr;
  if_recording([&] {
    static const OpType* const type = op_type("compiled region", OpHint::opaque);
    auto entered = std::make_unique<Region>();
    const Place place = place_of_op();
    entered->pending.begin(type, place);
    std::deque<at::TensorBase> read;
    for (std::size_t i = 0; i < count; ++i) {
      if (i + mutated < count) {
        entered->pending.read(read.emplace_back(borrow(inputs[i])), "input");
      } else {
        entered->pending.will_write(entered->written.emplace_back(borrow(inputs[i])), "input",
                                    Access::updated);
      }
    }
    entered->pending.prepare();
    entered->pending.release_inputs();  // The graph frees them as it goes, to save memory.
    std::string what = "the inside of the compiled region";
    if (place.site != nullptr) what += " " + place.site->function->text;
    recorder::note_unobserved(intern(what + " (--eager looks inside)"), place.site);
    region = std::move(entered);
  });
  return region.release();
}

void tensorblame_leave_region(Region* entered, c10::TensorImpl** outputs, std::size_t count,
                              bool failed) {
  const std::unique_ptr<Region> region(entered);
  if (region == nullptr) return;
  if_recording([&] {
    for (c10::TensorImpl* output : std::span(outputs, count)) {
      region->pending.returned(region->written.emplace_back(borrow(output)), Access::written);
    }
    region->pending.finish(region->start, now() - region->start, failed);
  });
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace tensorblame::pytorch
