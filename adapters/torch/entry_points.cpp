// What python/tensorblame/_torch/ calls, for the events that only Python can see. A tensor is
// passed as its `_cdata`, which keeps this adapter clear of Python's headers.
#include <deque>
#include <span>

#include "hook.h"
#include "pending_op.h"
#include "places.h"
#include "registration.h"
#include "tensors.h"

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

void tensorblame_detach() { forget_buffers(); }

void tensorblame_name_tensor(c10::TensorImpl* tensor, const char* name, bool is_parameter) {
  if_recording([&] {
    name_tensor(borrow(tensor), intern(name), is_parameter ? Role::weight : Role::statistic);
  });
}

void tensorblame_reach_loss(c10::TensorImpl* tensor) {
  // Checkpointing calls backward on activations from inside the real backward.
  if (in_backward()) return;
  with_operand(tensor,
               [](const Operand& loss) { recorder::reach(current_place(), loss, Result::loss); });
}

void tensorblame_reach_file(c10::TensorImpl* tensor) {
  with_operand(tensor,
               [](const Operand& saved) { recorder::reach(current_place(), saved, Result::file); });
}

void tensorblame_save_storage(c10::StorageImpl* storage) {
  if_recording([&] {
    if (Operand saved; describe(storage, saved))
      recorder::reach(current_place(), saved, Result::file);
  });
}

void tensorblame_send(c10::TensorImpl* tensor) { with_operand(tensor, recorder::send); }

void tensorblame_expect_steps() { if_recording(recorder::expect_steps); }

void tensorblame_expect_scaled_gradients() { if_recording(recorder::expect_scaled_gradients); }

bool tensorblame_step_needs_checking() {
  return optimizer_step().depth <= 1 && recorder::take_bad_update();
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

void tensorblame_complete_step() {
  if (optimizer_step().depth <= 1) if_recording(recorder::complete_step);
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
