#include "kernels/summarize.h"

#include <array>

#include "kernels/cpu/scan.h"
#include "kernels/cuda/device.h"
#include "kernels/decode.h"
#include "kernels/float_mode.h"
#include "kernels/layout.h"
#include "kernels/parallel.h"
#include "kernels/search.h"

namespace tensorblame {
namespace {

Summary summarize_part(const Layout& layout, DType dtype, std::int64_t first, std::int64_t count) {
  cpu::Scan scan{.is_large = layout.size() > Parts::granule};
  layout.for_each_run(first, count, [&](const std::byte* run, std::int64_t length) {
    cpu::scan_run(run, length, dtype, scan);
  });
  return scan.summary;
}

Summary summarize_layout(const Layout& layout, DType dtype, Threads threads) {
  const std::int64_t size = layout.size();
  if (size <= Parts::granule) return summarize_part(layout, dtype, 0, size);

  const Parts parts(size);
  std::array<Summary, Parts::most> summaries;
  parallel_for(threads, size * itemsize(dtype), parts.count(), [&](std::int64_t part) {
    summaries[part] = summarize_part(layout, dtype, parts.first(part), parts.length(part));
  });
  Summary total;
  for (std::int64_t part = 0; part < parts.count(); ++part) total.append(summaries[part]);
  return total;
}

}  // namespace

Summary summarize_unlocated(const View& view, Threads threads) {
  const std::int64_t size = view.size();
  if (size == 0) return {};
  const IeeeScope ieee;
  if (!view.device.is_cpu()) return cuda::summarize(view);
  if (size == 1) return Summary::of(read_element(view, view.bytes()));

  const bool dense = view.is_dense();
  if (dense && size <= Parts::granule && !view.byte_swapped) {
    cpu::Scan scan;
    cpu::scan_run(view.bytes(), size, view.dtype, scan);
    return scan.summary;
  }
  const Layout layout(view, Layout::Order::memory);
  Summary summary = summarize_layout(layout, view.dtype, threads);
  for (std::int64_t* count : {&summary.count, &summary.nan, &summary.pos_inf, &summary.neg_inf,
                              &summary.zero, &summary.negative}) {
    *count *= layout.repeats();
  }
  if (!dense) summary.first_bad = std::min<std::int64_t>(summary.first_bad, 0);
  return summary;
}

Summary summarize(const View& view, Threads threads) {
  Summary summary = summarize_unlocated(view, threads);
  if (summary.first_bad >= 0 && view.device.is_cpu())
    summary.first_bad = find_first(view, any_kind, summary.first_bad);
  return summary;
}

}  // namespace tensorblame
