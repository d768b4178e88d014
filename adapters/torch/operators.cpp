#include "operators.h"

#include <algorithm>
#include <initializer_list>
#include <unordered_set>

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

bool reads_only_shapes(std::string_view op) {
  return op.ends_with("_like") || op.starts_with("new_");
}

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

bool imports(std::string_view op) { return is_among(op, {"lift_fresh", "set_"}); }

bool only_checks(std::string_view op) { return op == "_linalg_check_errors"; }

/// Empty for an extension's op.
std::string_view builtin_name(const c10::OperatorHandle& handle) {
  constexpr std::string_view prefix = "aten::";
  const std::string_view name = handle.operator_name().name;
  return name.starts_with(prefix) ? name.substr(prefix.size()) : "";
}

std::string_view keep(const std::string& text) {
  static auto* const texts = new std::unordered_set<std::string>;
  const std::scoped_lock lock(fork_safe_mutex<Parameter>());
  return *texts->insert(text).first;
}

}  // namespace

const OpType* Operator::type() const {
  const OpType* type = type_.load(std::memory_order_acquire);
  if (type == nullptr) type_ = type = op_type(name, hint);
  return type;
}

bool changes_values(const c10::OperatorHandle& handle) {
  using enum c10::DispatchKey;
  const std::string_view name = builtin_name(handle);
  if (imports(name) || only_checks(name)) return true;
  if (handle.hasKernelForDispatchKey(CompositeImplicitAutograd) &&
      !handle.hasKernelForDispatchKey(CPU)) {
    return false;
  }
  const c10::FunctionSchema& schema = handle.schema();
  const auto is_tensor = [](const c10::Argument& x) {
    return holds(x.type(), c10::TypeKind::TensorType);
  };
  if (!schema.is_mutable() && std::ranges::none_of(schema.returns(), is_tensor)) {
    return name == "_local_scalar_dense";
  }
  if (!name.empty()) return !is_view(handle, name);
  // Collectives have kernels of their own.
  const std::string_view space = std::string_view(schema.name()).substr(0, schema.name().find(':'));
  return space.find("c10d") == std::string_view::npos &&
         !is_among(space, {"profiler", "prim", "prims"}) && !is_view(handle, name);
}

std::shared_ptr<Operator> study(const c10::OperatorHandle& handle) {
  const c10::FunctionSchema& schema = handle.schema();
  const std::string_view name = builtin_name(handle);
  auto op = std::make_shared<Operator>();
  op->name = schema.name();
  op->overload = schema.overload_name();
  op->is_builtin = !name.empty();
  op->hint = !op->is_builtin                     ? OpHint::opaque
             : handle.hasTag(at::Tag::pointwise) ? OpHint::elementwise
                                                 : OpHint::none;
  op->per_index =
      (name.starts_with("_foreach_") || name.starts_with("_amp_foreach_") ||
       is_among(name, {"_fused_adam_", "_fused_adamw_", "_fused_sgd_", "_fused_adagrad_"})) &&
      schema.arguments()[0].type()->kind() == c10::TypeKind::ListType;
  op->allocates = name.starts_with("empty") || name.starts_with("new_empty");
  op->imports = imports(name);
  op->only_checks = only_checks(name);
  op->runs_on_all_threads =
      is_among(name, {"add", "add_", "sub", "sub_", "mul", "mul_", "div", "div_", "addcmul_",
                      "lerp_", "neg", "relu", "relu_", "silu", "sigmoid", "where"});
  op->self_scaled_by_beta = is_among(name, {"addmm", "baddbmm", "addbmm", "addmv", "addr"});
  for (const c10::Argument& argument : schema.arguments()) {
    const Use use = op->imports ? Use::none : use_of(argument, name);
    op->parameters.push_back({keep(argument.name()), use, !argument.default_value()});
    op->has_statistics |= use == Use::statistic;
  }
  for (const c10::Argument& result : schema.returns()) {
    op->returns_new_tensor.push_back(result.alias_info() == nullptr || op->imports);
  }
  return op;
}

}  // namespace tensorblame::pytorch
