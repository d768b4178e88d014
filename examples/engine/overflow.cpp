// An RMS norm in half precision. Its squares overflow, and it prints zeros with no NaN in sight.
// Run it with: tensorblame run -- ./overflow
#include <tensorblame/tensorblame.h>

#include <cmath>
#include <cstdio>

namespace tb = tensorblame;

namespace {

tb::Tensor rms_norm(const tb::Tensor& x) {
  tb::Debugger& debugger = tb::debugger();
  const tb::NameScope scope = debugger.scope("norm");
  tb::Tensor squares(x.dtype(), x.shape());
  tb::Tensor result(x.dtype(), x.shape());

  tb::OpScope square = debugger.op("square", {{"x", x.view()}});
  for (std::int64_t i = 0; i < x.size(); ++i) squares.set({i}, x.at({i}) * x.at({i}));
  square.outputs({squares.view()});

  tb::OpScope scale = debugger.op("rms_norm", {x.view(), squares.view()});
  double mean = 0;
  for (const float value : squares.to_float32()) mean += value / static_cast<double>(x.size());
  for (std::int64_t i = 0; i < x.size(); ++i) result.set({i}, x.at({i}) / std::sqrt(mean));
  scale.outputs({result.view()});
  return result;
}

}  // namespace

int main() {
  tb::Tensor hidden(tb::DType::float16, {4});
  for (const double peak : {3.0, 30.0, 300.0}) {
    hidden.fill(1);
    hidden.set({2}, peak);
    std::printf("%g\n", rms_norm(hidden).at({2}));
    tb::debugger().next_step();
  }
}
