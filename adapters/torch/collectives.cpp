#include "collectives.h"

#ifndef TENSORBLAME_NO_C10D
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include <algorithm>
#include <array>

#include "hook.h"
#include "places.h"
#include "tensors.h"
#include "thread_team.h"

namespace tensorblame::pytorch {
namespace {

/// Whom the tensors of one argument go to, or come from.
enum class Peers : std::uint8_t {
  none,
  all,
  each,
  named,        ///< The root, source or destination that the call gives.
  inner_index,  ///< Each tensor's place in the innermost list.
  outer_index,
};
enum class On : std::uint8_t { every_rank, root, others };

struct Side {
  Peers peers = Peers::none;
  std::size_t argument = 0;
  On on = On::every_rank;
};

struct Collective {
  std::string_view name;
  Side sent;
  Side received;
  bool reduces = false;
};

constexpr auto collectives = [] {
  using enum Peers;
  return std::to_array<Collective>({
      {"allreduce_", {all}, {all}, true},
      {"allreduce_coalesced_", {all}, {all}, true},
      {"reduce_", {all}, {all}, true},  // Gloo leaves partial sums on the other ranks.
      {"broadcast_", {all, 0, On::root}, {named, 0, On::others}},
      {"allgather_", {all, 1}, {inner_index}},
      {"allgather_coalesced_", {all, 1}, {outer_index}},
      {"_allgather_base_", {all, 1}, {each}},
      {"allgather_into_tensor_coalesced_", {all, 1}, {each}},
      {"reduce_scatter_", {inner_index, 1}, {all}, true},
      {"_reduce_scatter_base_", {each, 1}, {all}, true},
      {"reduce_scatter_tensor_coalesced_", {each, 1}, {all}, true},
      {"gather_", {named, 1}, {inner_index, 0, On::root}},
      {"gather_into_tensor_", {named, 1}, {each, 0, On::root}},
      {"scatter_", {inner_index, 1, On::root}, {named}},
      {"alltoall_", {inner_index, 1}, {inner_index}},
      {"alltoall_base_", {each, 1}, {each}},
      {"send", {named}, {}},
      {"recv_", {}, {named}},
      {"recv_any_source_", {}, {all}},
  });
}();

/// One call, in the recorder's terms.
class Description {
 public:
  Description(const Collective& collective, const c10::FunctionSchema& schema, Values arguments)
      : arguments_(arguments) {
    exchange_.reduces = collective.reduces;
    std::vector<std::int64_t> sent_rows;
    std::vector<std::int64_t> received_rows;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const std::string& name = schema.arguments()[i].name();
      if (name == "process_group") {
        const auto group = arguments[i].toCustomClass<c10d::ProcessGroup>();
        exchange_.group = group->getGroupName();
        exchange_.rank = group->getRank();
        exchange_.size = group->getSize();
      }
      if (name == "root_rank" || name == "dst" || name == "src") named_ = arguments[i].toInt();
      if (name == "tag") exchange_.tag = arguments[i].toInt();
      if (name == "input_split_sizes") sent_rows = arguments[i].toIntVector();
      if (name == "output_split_sizes") received_rows = arguments[i].toIntVector();
    }
    add(collective.sent, sent_rows, inputs_, exchange_.sent);
    add(collective.received, received_rows, outputs_, exchange_.received);
  }

  void begin(const OpType* type) {
    const Place place = recorder::active() ? current_place() : Place{};
    if (unreadable_) return note_unreadable(*unreadable_, place.site);
    Op op{.type = type, .place = place, .inputs = inputs_, .outputs = outputs_, .start = now()};
    op.packed = is_sparse_;
    op.threads = intra_op_threads();
    recorder::begin_exchange(op, std::move(exchange_));
  }

 private:
  static std::span<const c10::IValue> list_of(const c10::IValue& value) {
    if (!value.isList()) return {&value, 1};
    return {value.toListRef().data(), value.toListRef().size()};
  }

  void add(const Side& side, const std::vector<std::int64_t>& rows, std::vector<Operand>& operands,
           std::vector<Route>& routes) {
    const bool takes_part =
        side.on == On::every_rank || (side.on == On::root) == (exchange_.rank == named_);
    if (side.peers == Peers::none || !takes_part) return;
    const auto lists = list_of(arguments_[side.argument]);
    for (std::uint32_t outer = 0; outer < lists.size(); ++outer) {
      const auto tensors = list_of(lists[outer]);
      for (std::uint32_t inner = 0; inner < tensors.size(); ++inner) {
        const at::Tensor& tensor = tensors[inner].toTensor();
        const Readable readable = describe(tensor, operands.emplace_back());
        if (readable == Readable::no) unreadable_ = why_unreadable(tensor);
        is_sparse_ |= readable == Readable::packed;
        const bool is_by_outer = side.peers == Peers::outer_index ||
                                 (side.peers == Peers::inner_index && !lists[outer].isList());
        routes.push_back(is_by_outer                        ? Route{outer, inner}
                         : side.peers == Peers::inner_index ? Route{inner, outer}
                         : side.peers == Peers::named       ? Route{named_, outer}
                         : side.peers == Peers::each        ? Route{Route::each, outer, rows}
                                                            : Route{Route::all, outer});
      }
    }
  }

  Values arguments_;
  Exchange exchange_;
  std::int64_t named_ = 0;
  std::vector<Operand> inputs_;
  std::vector<Operand> outputs_;
  std::optional<Unreadable> unreadable_;
  bool is_sparse_ = false;
};

class CollectiveKernel : public c10::OperatorKernel {
 public:
  explicit CollectiveKernel(const Collective& collective) : collective_(collective) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, c10::Stack* stack) {
    const bool is_seen = recorder::is_open() && !Muted::already();
    const Muted backend;
    if (is_seen) {
      guarded([&] {
        const c10::FunctionSchema& schema = handle.schema();
        const std::size_t count = schema.arguments().size();
        Description(collective_, schema, Values(stack->data() + stack->size() - count, count))
            .begin(op_type(schema.name()));
      });
    }
    handle.redispatchBoxed(keys & below_our_kernels, stack);
  }

 private:
  const Collective& collective_;
};

}  // namespace

std::optional<c10::KernelFunction> collective_kernel(const c10::OperatorHandle& handle) {
  constexpr std::string_view space = "c10d::";
  const std::string_view name = handle.operator_name().name;
  if (!name.starts_with(space)) return std::nullopt;
  const auto* found = std::ranges::find(collectives, name.substr(space.size()), &Collective::name);
  if (found == collectives.end()) return std::nullopt;
  return boxed<CollectiveKernel>(std::cref(*found));
}

}  // namespace tensorblame::pytorch

#else
std::optional<c10::KernelFunction> tensorblame::pytorch::collective_kernel(
    const c10::OperatorHandle& /*handle*/) {
  return std::nullopt;
}
#endif
