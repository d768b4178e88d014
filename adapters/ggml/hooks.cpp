// Runs a graph node by node, through whichever of ggml's entry points the program called.
#include <map>
#include <mutex>
#include <optional>

#include "evaluation.h"
#include "tensorblame/fork_safe_mutex.h"

namespace tensorblame::ggml {
namespace {

constexpr int success = 0;

using Callback = bool (*)(void* tensor, bool ask, void* data);
using OwnCallback = std::pair<Callback, void*>;

struct Registry {
  std::map<const tb_ggml*, std::optional<Library>> libraries;
  std::map<void*, OwnCallback> callbacks;  ///< The program's own, by scheduler.
};

Registry& registry = *new Registry;

template <class Use>
auto with_registry(Use use) {
  const std::scoped_lock lock(fork_safe_mutex<Registry>());
  return use();
}

/// ggml's entry points call one another, and only the outermost call is ours to record.
class Outermost {
 public:
  Outermost() { ++depth(); }
  ~Outermost() { --depth(); }
  Outermost(const Outermost&) = delete;
  Outermost& operator=(const Outermost&) = delete;
  explicit operator bool() const { return depth() == 1; }

 private:
  static int& depth() {
    thread_local int calls = 0;
    return calls;
  }
};

/// Runs our own code. If it fails the program goes on, and the trace says what it missed.
template <class Body>
bool guarded(Body body) {
  try {
    return body();
  } catch (const std::exception& error) {
    recorder::note_unobserved(intern(error.what()), nullptr, Missed::op);
    return false;
  }
}

/// Null unless this call is to be recorded.
const Library* library_for(const tb_ggml* functions, const Outermost& outermost) {
  const Library* library = nullptr;
  if (!outermost) return nullptr;
  guarded([&] {
    recorder::start_from_environment();
    if (!recorder::is_open()) return false;
    library = with_registry([&] {
      std::optional<Library>& known = registry.libraries[functions];
      return known ? &*known : &known.emplace(*functions);
    });
    return true;
  });
  return library;
}

/// The same for a call that evaluates a graph, which is a step whether it is recorded or not.
const Library* library_for_step(const tb_ggml* functions, const Outermost& outermost) {
  const Library* library = library_for(functions, outermost);
  if (library == nullptr || recorder::active()) return library;
  guarded([] { return recorder::complete_step(), true; });
  return nullptr;
}

bool begin(Evaluation& evaluation, void* node) {
  return guarded([&] { return evaluation.before(node); });
}

void end(Evaluation& evaluation) {
  guarded([&] { return evaluation.after(), true; });
}

void finish(Evaluation& evaluation) {
  guarded([&] { return evaluation.finish(), true; });
}

/// The scheduler asks about each node in turn, and computes up to the first that is wanted.
struct Observer {
  Evaluation evaluation;
  OwnCallback own;
  bool we_want = false;
  bool program_wants = false;

  static bool on_node(void* node, bool ask, void* data) {
    Observer& self = *static_cast<Observer*>(data);
    const auto [callback, callback_data] = self.own;
    if (ask) {
      self.program_wants = callback != nullptr && callback(node, true, callback_data);
      self.we_want = begin(self.evaluation, node);
      return self.we_want || self.program_wants;
    }
    if (self.we_want) end(self.evaluation);
    return !self.program_wants || callback(node, false, callback_data);
  }
};

int compute_scheduled(const tb_ggml* ggml, tb_function compute, void* scheduler, void* graph) {
  const Outermost outermost;
  const Library* library = library_for_step(ggml, outermost);
  if (library == nullptr) return call<int>(compute, scheduler, graph);
  Observer observer{Evaluation(*library),
                    with_registry([&] { return registry.callbacks[scheduler]; })};
  const tb_function set_callback = ggml->ggml_backend_sched_set_eval_callback_;
  call<void>(set_callback, scheduler, &Observer::on_node, &observer);
  const int status = call<int>(compute, scheduler, graph);
  call<void>(set_callback, scheduler, observer.own.first, observer.own.second);
  finish(observer.evaluation);
  return status;
}

/// `compute(graph)` returns once the graph has run.
int compute_each_node(const Library& library, void* graph, auto compute) {
  const tb_ggml& ggml = library.functions();
  std::optional<Context> context;
  if (!guarded([&] { return context.emplace(ggml), true; })) return compute(graph);
  void* single = context->new_graph();
  Evaluation evaluation(library);
  int status = success;
  for (int i = 0; i < call<int>(ggml.ggml_graph_n_nodes_, graph) && status == success; ++i) {
    void* node = call<void*>(ggml.ggml_graph_node_, graph, i);
    const bool is_recorded = begin(evaluation, node);
    call<void>(ggml.ggml_graph_clear_, single);
    call<void>(ggml.ggml_graph_add_node_, single, node);
    status = compute(single);
    if (is_recorded && status == success) end(evaluation);
  }
  finish(evaluation);
  return status;
}

int compute_on_backend(const tb_ggml* ggml, tb_function compute, void* backend, void* graph) {
  const Outermost outermost;
  const Library* library = library_for_step(ggml, outermost);
  if (library == nullptr) return call<int>(compute, backend, graph);
  return compute_each_node(*library, graph, [&](void* part) {
    return call<int>(ggml->ggml_backend_graph_compute_, backend, part);
  });
}

int compute_with_plan(const Library& library, void* graph, void* plan) {
  return compute_each_node(library, graph, [&](void* part) {
    return call<int>(library.functions().ggml_graph_compute_, part, plan);
  });
}

}  // namespace

extern "C" {

int tb_ggml_backend_sched_graph_compute(const tb_ggml* ggml, void* scheduler, void* graph) {
  return compute_scheduled(ggml, ggml->ggml_backend_sched_graph_compute_, scheduler, graph);
}

int tb_ggml_backend_sched_graph_compute_async(const tb_ggml* ggml, void* scheduler, void* graph) {
  return compute_scheduled(ggml, ggml->ggml_backend_sched_graph_compute_async_, scheduler, graph);
}

int tb_ggml_backend_graph_compute(const tb_ggml* ggml, void* backend, void* graph) {
  return compute_on_backend(ggml, ggml->ggml_backend_graph_compute_, backend, graph);
}

int tb_ggml_backend_graph_compute_async(const tb_ggml* ggml, void* backend, void* graph) {
  return compute_on_backend(ggml, ggml->ggml_backend_graph_compute_async_, backend, graph);
}

int tb_ggml_graph_compute(const tb_ggml* ggml, void* graph, void* plan) {
  const Outermost outermost;
  const Library* library = library_for_step(ggml, outermost);
  return library != nullptr ? compute_with_plan(*library, graph, plan)
                            : call<int>(ggml->ggml_graph_compute_, graph, plan);
}

int tb_ggml_graph_compute_with_ctx(const tb_ggml* ggml, void* context, void* graph, int threads) {
  const Outermost outermost;
  const Library* library = library_for_step(ggml, outermost);
  if (library == nullptr)
    return call<int>(ggml->ggml_graph_compute_with_ctx_, context, graph, threads);
  // One call for each node would fill the program's context with work buffers.
  struct Plan {
    std::size_t work_size;
    std::byte* work;
    std::array<void*, 32> rest;  ///< More than any release has.
  };
  auto plan = call<Plan>(ggml->ggml_graph_plan_, graph, threads, nullptr);
  std::vector<std::max_align_t> work(plan.work_size / sizeof(std::max_align_t) + 1);
  plan.work = reinterpret_cast<std::byte*>(work.data());
  return compute_with_plan(*library, graph, &plan);
}

void tb_ggml_backend_sched_set_eval_callback(const tb_ggml* ggml, void* scheduler,
                                             tb_function callback, void* data) {
  const Outermost outermost;
  if (outermost) {
    with_registry(
        [&] { registry.callbacks[scheduler] = {reinterpret_cast<Callback>(callback), data}; });
  }
  call<void>(ggml->ggml_backend_sched_set_eval_callback_, scheduler, callback, data);
}

void tb_ggml_backend_sched_free(const tb_ggml* ggml, void* scheduler) {
  with_registry([&] { registry.callbacks.erase(scheduler); });
  call<void>(ggml->ggml_backend_sched_free_, scheduler);
}

void tb_ggml_backend_tensor_set(const tb_ggml* ggml, void* tensor, const void* data, size_t offset,
                                size_t size) {
  const Outermost outermost;
  call<void>(ggml->ggml_backend_tensor_set_, tensor, data, offset, size);
  if (const Library* library = library_for(ggml, outermost))
    guarded([&] { return note_upload(*library, tensor, data, size), true; });
}

}  // extern "C"

}  // namespace tensorblame::ggml
