// `tensorblame run` preloads this into every process, so it uses libc alone, and loads the recorder
// only when ggml is first called.
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tensorblame/ggml_hooks.h"

namespace {

/// A process may hold several copies of ggml, and Python's ctypes keeps each out of the global
/// scope. So a call goes on to the copy that its caller was linked with.
struct Caller {
  const void* address;
  const tb_ggml* ggml;
  const Caller* next;
};

const Caller* callers = nullptr;

Dl_info object_at(const void* address) {
  Dl_info info{};
  dladdr(address, &info);
  return info;
}

Dl_info this_library() { return object_at(static_cast<const void*>(&callers)); }

void* find_real(void* scope, const char* name) {
  void* found = dlsym(scope, name);
  return found != nullptr && object_at(found).dli_fbase != this_library().dli_fbase ? found
                                                                                    : nullptr;
}

/// The handle is kept, so that the functions found through it are never unloaded.
void* scope_with(const char* path, const char* name) {
  void* scope = path != nullptr && *path != '\0' ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  if (scope == nullptr || find_real(scope, name) != nullptr) return scope;
  dlclose(scope);
  return nullptr;
}

void* scope_of(const void* caller, const char* name) {
  if (find_real(RTLD_NEXT, name) != nullptr) return RTLD_NEXT;
  if (void* scope = scope_with(object_at(caller).dli_fname, name)) return scope;
  // After a tail call, the return address may be in a library that knows nothing of ggml.
  for (const link_map* object = _r_debug.r_map; object != nullptr; object = object->l_next) {
    if (void* scope = scope_with(object->l_name, name)) return scope;
  }
  std::fprintf(stderr, "tensorblame: %s was called, and no library defines it\n", name);
  std::abort();
}

const tb_ggml* ggml_of(const void* address, const char* name) {
  const Caller* first = __atomic_load_n(&callers, __ATOMIC_ACQUIRE);
  for (const Caller* known = first; known != nullptr; known = known->next) {
    if (known->address == address) return known->ggml;
  }
  void* scope = scope_of(address, name);
  auto* ggml = static_cast<tb_ggml*>(std::malloc(sizeof(tb_ggml)));
  auto* caller = static_cast<Caller*>(std::malloc(sizeof(Caller)));
  if (ggml == nullptr || caller == nullptr) std::abort();
#define FIND(function) \
  ggml->function##_ = reinterpret_cast<tb_function>(find_real(scope, #function));
  TB_GGML_FUNCTIONS(FIND)
  *caller = {address, ggml, first};
  while (!__atomic_compare_exchange_n(&callers, &caller->next, caller, false, __ATOMIC_RELEASE,
                                      __ATOMIC_RELAXED)) {
  }
  return ggml;
}

void* recorder = nullptr;
pthread_once_t recorder_loaded = PTHREAD_ONCE_INIT;

void load_recorder() {
  const char* ours = this_library().dli_fname;
  const char* slash = std::strrchr(ours, '/');
  std::array<char, PATH_MAX> path{};
  std::snprintf(path.data(), path.size(), "%.*slibtensorblame.so",
                slash != nullptr ? static_cast<int>(slash + 1 - ours) : 0, ours);
  recorder = dlopen(path.data(), RTLD_NOW);
  if (recorder == nullptr) std::fprintf(stderr, "tensorblame: not recording ggml: %s\n", dlerror());
}

template <class Result, tb_function tb_ggml::* Real, class... Arguments>
Result forward(const void* caller, const char* hook_name, Arguments... arguments) {
  static void* hook = nullptr;
  pthread_once(&recorder_loaded, load_recorder);
  const tb_ggml* ggml = ggml_of(caller, hook_name + std::strlen("tb_"));
  if (recorder == nullptr)
    return reinterpret_cast<Result (*)(Arguments...)>(ggml->*Real)(arguments...);
  void* found = __atomic_load_n(&hook, __ATOMIC_RELAXED);
  if (found == nullptr)
    __atomic_store_n(&hook, found = dlsym(recorder, hook_name), __ATOMIC_RELAXED);
  return reinterpret_cast<Result (*)(const tb_ggml*, Arguments...)>(found)(ggml, arguments...);
}

}  // namespace

#define FORWARD(Result, name, ...) \
  return forward<Result, &tb_ggml::name##_>(__builtin_return_address(0), "tb_" #name, __VA_ARGS__)

extern "C" {

int ggml_backend_sched_graph_compute(void* scheduler, void* graph) {
  FORWARD(int, ggml_backend_sched_graph_compute, scheduler, graph);
}

int ggml_backend_sched_graph_compute_async(void* scheduler, void* graph) {
  FORWARD(int, ggml_backend_sched_graph_compute_async, scheduler, graph);
}

int ggml_backend_graph_compute(void* backend, void* graph) {
  FORWARD(int, ggml_backend_graph_compute, backend, graph);
}

int ggml_backend_graph_compute_async(void* backend, void* graph) {
  FORWARD(int, ggml_backend_graph_compute_async, backend, graph);
}

int ggml_graph_compute(void* graph, void* plan) { FORWARD(int, ggml_graph_compute, graph, plan); }

int ggml_graph_compute_with_ctx(void* context, void* graph, int threads) {
  FORWARD(int, ggml_graph_compute_with_ctx, context, graph, threads);
}

void ggml_backend_sched_set_eval_callback(void* scheduler, tb_function callback, void* data) {
  FORWARD(void, ggml_backend_sched_set_eval_callback, scheduler, callback, data);
}

void ggml_backend_sched_free(void* scheduler) { FORWARD(void, ggml_backend_sched_free, scheduler); }

void ggml_backend_tensor_set(void* tensor, const void* data, std::size_t offset, std::size_t size) {
  FORWARD(void, ggml_backend_tensor_set, tensor, data, offset, size);
}

}  // extern "C"
