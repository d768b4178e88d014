#include "registration.h"

#include <torch/library.h>

#include <atomic>
#include <unordered_map>
#include <vector>

#include "collectives.h"
#include "hook.h"
#include "tensorblame/fork_safe_mutex.h"
#include "unboxed.h"

namespace tensorblame::pytorch {
namespace {

using c10::DispatchKey;

struct Registry {
  std::vector<c10::OperatorName> unregistered;
  std::unordered_map<c10::OperatorName, std::shared_ptr<Operator>> operators;
};
Registry& registry = *new Registry;
std::atomic<bool> has_unregistered = false;

/// It is called under the dispatcher's lock, where no kernel can be registered.
class Listener : public c10::OpRegistrationListener {
  void onOperatorRegistered(const c10::OperatorHandle& handle) override {
    const std::scoped_lock lock(fork_safe_mutex<Registry>());
    registry.unregistered.push_back(handle.operator_name());
    has_unregistered = true;
  }

  /// The name may come back with another schema.
  void onOperatorDeregistered(const c10::OperatorHandle& handle) override {
    const std::scoped_lock lock(fork_safe_mutex<Registry>());
    const auto found = registry.operators.find(handle.operator_name());
    if (found != registry.operators.end()) found->second->is_retired = true;
  }
};

/// The dispatcher warns when a kernel is replaced, which here is the point.
class Silence : public c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

void put_kernel(const c10::OperatorName& name, DispatchKey key, c10::KernelFunction kernel) {
  static auto* const handles = new std::vector<c10::RegistrationHandleRAII>;
  auto handle = c10::Dispatcher::singleton().registerImpl(name, key, std::move(kernel),
                                                          std::nullopt, nullptr, "tensorblame");
  const std::scoped_lock lock(fork_safe_mutex<Registry>());
  handles->push_back(std::move(handle));
}

void register_operator(const c10::OperatorHandle& handle) {
  const c10::OperatorName& name = handle.operator_name();
  if (const auto kernel = collective_kernel(handle))
    put_kernel(name, DispatchKey::BackendSelect, *kernel);
  if (!changes_values(handle)) return;
  const std::shared_ptr<Operator> op = study(handle);
  {
    const std::scoped_lock lock(fork_safe_mutex<Registry>());
    registry.operators[name] = op;
  }
  // Factories such as `empty` have a kernel here, which picks the backend from their options.
  std::optional<c10::SafeKernelFunction> replaced;
  if (handle.hasKernelForDispatchKey(DispatchKey::BackendSelect)) {
    replaced = handle.getComputedKernelForDispatchKey(DispatchKey::BackendSelect);
  }
  const auto unboxed = unboxed_kernel(handle, op);
  put_kernel(name, DispatchKey::BackendSelect,
             unboxed ? *unboxed : boxed<RecordingKernel>(op, std::move(replaced)));
  if (op->is_builtin && !op->imports && !op->only_checks) {
    constexpr DispatchKey key = DispatchKey::PythonTLSSnapshot;
    put_kernel(name, key, boxed<SubclassKernel>(handle.getComputedKernelForDispatchKey(key)));
  }
}

}  // namespace

void register_kernels() {
  [[maybe_unused]] static const auto* const listener = [] {
    // As a composite it is resolved at the autograd key, unless inference mode has that off.
    for (const DispatchKey key :
         {DispatchKey::AutogradCPU, DispatchKey::AutogradCUDA, DispatchKey::BackendSelect}) {
      put_kernel({"aten::resolve_conj", ""}, key,
                 c10::KernelFunction::makeFromUnboxedFunction(TORCH_FN(resolve_conj_kernel)));
    }
    return new c10::RegistrationHandleRAII(
        c10::Dispatcher::singleton().addRegistrationListener(std::make_unique<Listener>()));
  }();
  register_new_operators();
}

void register_new_operators() {
  if (!has_unregistered.load(std::memory_order_relaxed)) [[likely]] {
    return;
  }
  std::vector<c10::OperatorName> names;
  {
    const std::scoped_lock lock(fork_safe_mutex<Registry>());
    names.swap(registry.unregistered);
    has_unregistered = false;
  }
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard silenced(&silence);
  for (const c10::OperatorName& name : names) {
    if (const auto handle = c10::Dispatcher::singleton().findSchema(name))
      register_operator(*handle);
  }
}

}  // namespace tensorblame::pytorch
