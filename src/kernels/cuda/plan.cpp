#include "kernels/cuda/plan.h"

#include <algorithm>
#include <vector>

namespace tensorblame::cuda {
namespace {

std::optional<Plan> make_plan(const View& view, bool in_memory_order) {
  Plan plan{view.bytes(), 1, 1, 0, {}, 0, view.dtype, true};
  const std::int64_t item = itemsize(view.dtype);
  const std::int64_t alignment = std::min<std::int64_t>(item, 8);
  if (view.byte_swapped || reinterpret_cast<std::uintptr_t>(view.data) % alignment != 0)
    return std::nullopt;

  std::vector<Plan::Axis> axes;
  std::int64_t position_stride = 1;
  for (std::size_t i = view.rank(); i-- > 0; position_stride *= view.shape[i]) {
    Plan::Axis axis{view.shape[i], view.strides[i], position_stride};
    if (axis.extent == 1) continue;
    if (axis.stride % alignment != 0) return std::nullopt;
    if (in_memory_order && axis.stride == 0) {
      plan.repeats *= axis.extent;
      continue;
    }
    if (in_memory_order && axis.stride < 0) {
      plan.origin += (axis.extent - 1) * axis.stride;
      plan.first_position += (axis.extent - 1) * position_stride;
      axis = {axis.extent, -axis.stride, -position_stride};
    }
    axes.push_back(axis);
  }
  if (in_memory_order) std::ranges::stable_sort(axes, {}, &Plan::Axis::stride);

  for (const Plan::Axis& axis : axes) {
    plan.is_dense &= axis.stride == plan.size * item;
    plan.size *= axis.extent;
    Plan::Axis* last = plan.rank > 0 ? &plan.axes[plan.rank - 1] : nullptr;
    if (last != nullptr && axis.stride == last->extent * last->stride &&
        axis.position_stride == last->extent * last->position_stride) {
      last->extent *= axis.extent;
    } else if (plan.rank == Plan::most_axes) {
      return std::nullopt;
    } else {
      plan.axes[plan.rank++] = axis;
    }
  }
  return plan;
}

}  // namespace

std::optional<Plan> Plan::in_memory_order(const View& view) { return make_plan(view, true); }
std::optional<Plan> Plan::in_row_major_order(const View& view) { return make_plan(view, false); }

}  // namespace tensorblame::cuda
