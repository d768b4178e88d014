#include "record/weight_samples.h"

#include "kernels/change.h"
#include "kernels/convert.h"

namespace tensorblame {

void WeightSamples::measure(const View& weight, StoredTensor& tensor) {
  constexpr std::int64_t runs = 16;
  constexpr std::int64_t run_length = 16;
  const std::int64_t size = weight.size();
  const std::int64_t item = itemsize(weight.dtype);
  if (size == 0) return;
  tensor.ratio_is_exact = size <= runs * run_length;
  const std::int64_t count = std::min(size, runs * run_length);
  latest_.resize(count * item);
  const Layout layout(weight, Layout::Order::row_major);
  if (tensor.ratio_is_exact) layout.gather(0, size, latest_.data());
  for (std::int64_t run = 0; run < runs && !tensor.ratio_is_exact; ++run) {
    layout.gather((size - run_length) / (runs - 1) * run, run_length,
                  &latest_[run * run_length * item]);
  }
  std::vector<std::byte>& earlier = samples_[tensor.name];
  if (earlier.size() == latest_.size()) {
    tensor.update_ratio = measure_change(View(earlier.data(), weight.dtype, {count}),
                                         View(latest_.data(), weight.dtype, {count}))
                              .update_ratio(default_update_epsilon);
  }
  earlier.swap(latest_);
}

}  // namespace tensorblame
