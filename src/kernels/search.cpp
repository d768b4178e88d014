#include "kernels/search.h"

#include <cmath>

#include "kernels/cpu/kinds.h"
#include "kernels/decode.h"
#include "kernels/layout.h"
#include "kernels/parallel.h"
#include "kernels/summarize.h"

namespace tensorblame {
namespace {

/// Up to this many elements are looked at one by one.
constexpr std::int64_t leaf_size = 32;

/// Descends through slabs of the outermost axis. Each slab is tested in its own memory order, so a
/// transposed tensor is searched as fast as a dense one.
struct Search {
  Kinds kinds;
  bool (*visit)(const BadElement&, void*);
  void* context;

  bool leaf(const View& view, std::int64_t size, std::int64_t first_position) const {
    const bool flat = view.rank() == 1;
    for (std::int64_t i = 0; i < size; ++i) {
      const std::byte* address =
          flat ? view.bytes() + i * view.strides[0] : view.address(unravel(i, view.shape));
      const double value = read_element(view, address);
      if (std::isfinite(value)) continue;
      const Kind kind = std::isnan(value) ? kind_nan : value > 0 ? kind_pos_inf : kind_neg_inf;
      if ((kind & kinds) != 0 && !visit({first_position + i, address, kind}, context)) return false;
    }
    return true;
  }

  bool descend(const View& view, std::int64_t first_position) const {
    const std::int64_t size = view.size();
    if (view.rank() > 1 && view.is_dense()) {
      View flat(view.data, view.dtype, {size});
      std::tie(flat.byte_swapped, flat.device, flat.stream) =
          std::tie(view.byte_swapped, view.device, view.stream);
      return descend(flat, first_position);
    }
    if (size <= leaf_size) return leaf(view, size, first_position);

    std::size_t axis = 0;
    while (view.shape[axis] == 1) ++axis;
    const std::int64_t extent = view.shape[axis];
    const std::int64_t per_entry = size / extent;
    // Slabs start small and double, so that an early element is found early.
    std::int64_t width = std::max<std::int64_t>(1, leaf_size / per_entry);
    const std::int64_t widest = std::max(width, extent / 8);
    for (std::int64_t start = 0; start < extent;
         start += width, width = std::min(2 * width, widest)) {
      const View slab = view.narrow(axis, start, std::min(width, extent - start));
      if ((kinds_in(slab) & kinds) == 0) continue;
      if (!descend(slab, first_position + start * per_entry)) return false;
    }
    return true;
  }
};

}  // namespace

std::string_view name(Kind kind) {
  if (kind == kind_unknown) return "NaN or Inf";
  return kind == kind_nan ? "NaN" : kind == kind_pos_inf ? "+Inf" : "-Inf";
}

std::int64_t count_of(const Summary& summary, Kind kind) {
  return kind == kind_nan ? summary.nan : kind == kind_pos_inf ? summary.pos_inf : summary.neg_inf;
}

Kinds kinds_in(const Summary& summary) {
  Kinds kinds = 0;
  for (const Kind kind : all_kinds) {
    if (count_of(summary, kind) > 0) kinds |= kind;
  }
  return kinds;
}

Kinds kinds_in(const View& view, Threads threads) {
  if (view.size() == 0 || !can_be_non_finite(view.dtype)) return 0;
  if (!view.device.is_cpu()) return kinds_in(summarize_unlocated(view));
  const Layout layout(view, Layout::Order::memory);
  const Parts parts(layout.size());
  std::atomic<Kinds> kinds = 0;
  parallel_for(threads, layout.size() * itemsize(view.dtype), parts.count(),
               [&](std::int64_t part) {
                 Kinds found = 0;
                 layout.for_each_run(parts.first(part), parts.length(part),
                                     [&](const std::byte* run, std::int64_t length) {
                                       found |= cpu::kinds_in_run(run, length, view.dtype);
                                     });
                 if (found != 0) kinds |= found;
               });
  return kinds;
}

void for_each_bad(const View& view, Kinds kinds, bool (*visit)(const BadElement&, void*),
                  void* context) {
  const IeeeScope ieee;
  if (can_be_non_finite(view.dtype)) Search{kinds, visit, context}.descend(view, 0);
}

std::int64_t find_first(const View& view, Kinds kinds, std::int64_t from) {
  if (from > 0 && view.is_dense()) {
    View rest(view.bytes() + from * itemsize(view.dtype), view.dtype, {view.size() - from});
    rest.byte_swapped = view.byte_swapped;
    const std::int64_t found = find_first(rest, kinds);
    return found < 0 ? found : from + found;
  }
  std::int64_t found = -1;
  for_each_bad(view, kinds, [&](const BadElement& element) {
    found = element.position;
    return false;
  });
  return found;
}

}  // namespace tensorblame
