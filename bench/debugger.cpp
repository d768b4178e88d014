// Times the live debugger on a tensor of 64 elements.
#include <fmt/format.h>

#include <numeric>

#include "tensorblame/tensorblame.h"
#include "timing.h"

namespace tb = tensorblame;

int main() {
  std::array<float, 64> values{};
  std::iota(values.begin(), values.end(), -20.5F);
  tb::Debugger plain;
  tb::Debugger watching;
  tb::Debugger disabled({.enabled = false});
  for (int i = 0; i < 100; ++i) watching.watch(fmt::format("layer{}.* if abs_max > 1e4", i));
  const auto time_record = [&](tb::Debugger& debugger) {
    return 1e9 *
           best_time([&] { keep(debugger.record("blocks.3.mlp", values.data(), {64}).count); },
                     200000);
  };
  const auto trace_op = [&] { plain.op("neg", {values}).outputs({values}); };
  fmt::print("Debugger from C++, 64 elements, ns a call\n");
  fmt::print(
      "record {:.0f}; with 100 rules that do not match {:.0f}; disabled {:.1f}; a traced op "
      "{:.0f}\n",
      time_record(plain), time_record(watching), time_record(disabled),
      1e9 * best_time(trace_op, 50000));
}
