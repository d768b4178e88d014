#include "operators.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <initializer_list>
#include <map>

#include "tensorblame/fork_safe_mutex.h"

namespace tensorblame::pytorch {
namespace {

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

bool overwrites_self(std::string_view op) {
  return is_among(op, {"copy_", "fill_", "zero_", "normal_", "uniform_", "random_", "bernoulli_",
                       "exponential_", "geometric_", "cauchy_", "log_normal_", "_foreach_copy_",
                       "_foreach_zero_"});
}

bool reads_only_shapes(std::string_view op) { return op.ends_with("_like") || op.starts_with("new_"); }

bool holds(const c10::TypePtr& type, c10::TypeKind kind) {
  return type->kind() == kind ||
         std::ranges::any_of(type->containedTypes(), [&](auto& part) { return holds(part, kind); });
}

Use use_of(const c10::Argument& argument, std::string_view op) {
  const std::string& name = argument.name();
  if (holds(argument.type(), c10::TypeKind::TensorType)) {
    if (argument.alias_info() != nullptr && argument.alias_info()->isWrite()) {
      const bool overwritten = argument.kwarg_only() || (name == "self" && overwrites_self(op));
      if (!name.starts_with("running_")) return overwritten ? Use::written : Use::updated;
    }
    if (name.starts_with("running_") && !op.ends_with("backward")) return Use::statistic;
    return name == "self" && reads_only_shapes(op) ? Use::none : Use::read;
  }
  if (name == "dim") return Use::axes;
  if (name == "training") return Use::training_flag;
  if (name == "normalized_shape") return Use::trailing_axes;
  const bool is_number = holds(argument.type(), c10::TypeKind::NumberType) ||
                         argument.type()->kind() == c10::TypeKind::FloatType;
  return is_number ? Use::read : Use::none;
}

bool is_view(const c10::OperatorHandle& handle, std::string_view op) {
  const auto& returns = handle.schema().returns();
  const auto* alias = returns.empty() ? nullptr : returns.front().alias_info();
  return (alias != nullptr && !alias->isWrite()) || handle.hasTag(at::Tag::inplace_view) ||
         is_among(op, {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "_resize_output_",
                       "_coalesced_", "record_stream", "_efficientzerotensor"});
}

Treatment treatment_of(const c10::OperatorHandle& handle, const Operator& op, std::string_view name) {
  using enum c10::DispatchKey;
  if (op.imports || rejects_non_finite(*op.type) || name == "resolve_conj") {
    return Treatment::leaf;
  }
  if (!op.is_builtin) {
    // A collective's outputs are still being written when it returns.
    const bool unreadable = op.name.starts_with("profiler::") || op.name.find("c10d") < op.name.find(':');
    return unreadable ? Treatment::ignored : Treatment::custom;
  }
  if (handle.hasKernelForDispatchKey(CompositeImplicitAutograd) && !handle.hasKernelForDispatchKey(CPU)) {
    return Treatment::composite;
  }
  return is_view(handle, name) ? Treatment::ignored : Treatment::leaf;
}

Operator study(const c10::OperatorHandle& handle) {
  const c10::FunctionSchema& schema = handle.schema();
  Operator op{.name = schema.name(), .is_builtin = schema.name().starts_with("aten::")};
  const std::string_view name =
      op.is_builtin ? std::string_view(schema.name()).substr(std::strlen("aten::")) : "";
  op.type = op_type(op.name, !op.is_builtin ? OpHint::opaque
                             : handle.hasTag(at::Tag::pointwise) ? OpHint::elementwise
                                                                 : OpHint::none);
  op.per_index = name.starts_with("_foreach_") || name.starts_with("_amp_foreach_") ||
                 is_among(name, {"_fused_adam_", "_fused_adamw_", "_fused_sgd_", "_fused_adagrad_"});
  op.has_autocast = handle.hasKernelForDispatchKey(c10::DispatchKey::AutocastCPU);
  op.allocates = name.starts_with("empty") || name.starts_with("new_empty");
  op.imports = is_among(name, {"lift_fresh", "set_"});
  op.exports = is_among(name, {"item", "is_nonzero", "_local_scalar_dense", "resolve_conj"});
  op.self_scaled_by_beta = is_among(name, {"addmm", "baddbmm", "addbmm", "addmv", "addr"});
  op.treatment = treatment_of(handle, op, name);
  for (const c10::Argument& argument : schema.arguments()) {
    op.parameters.push_back({intern(argument.name())->text, use_of(argument, name)});
    op.has_statistics |= op.parameters.back().use == Use::statistic;
  }
  if (op.imports) op.parameters.assign(op.parameters.size(), {});
  for (const c10::Argument& result : schema.returns()) {
    op.returns_new_tensor.push_back(result.alias_info() == nullptr || op.imports);
  }
  return op;
}

/// Threads come and go, so they share what has been studied.
const Operator* shared_operator(const c10::OperatorName& name) {
  const auto handle = c10::Dispatcher::singleton().findSchema(name);
  if (!handle) return nullptr;
  const std::string signature = c10::toString(handle->schema());
  Operator studied = study(*handle);
  static auto* operators = new std::map<std::string, Operator>;
  const std::scoped_lock lock(fork_safe_mutex<Operator>());
  return &operators->try_emplace(signature, std::move(studied)).first->second;
}

}  // namespace

const Operator* operator_of(const at::RecordFunction& event) {
  // An operator's name is a string inside its schema, so the address tells overloads apart.
  thread_local ska::flat_hash_map<const char*, const Operator*> by_address;
  const char* name = event.name();
  if (const auto found = by_address.find(name); found != by_address.end()) {
    // An extension's op can be unregistered, and the address used again.
    if (found->second->is_builtin || found->second->name == name) return found->second;
  }
  const auto operator_name = event.operator_name();
  const Operator* op = operator_name ? shared_operator(*operator_name) : nullptr;
  if (op != nullptr) by_address[name] = op;
  return op;
}

}  // namespace tensorblame::pytorch
