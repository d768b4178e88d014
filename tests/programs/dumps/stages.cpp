#include <tensorblame/dump.h>

#include <cmath>

namespace tb = tensorblame;

int main() {
  const std::array values{1, 2, 3, 4, 5, 6};
  tb::View transposed(values.data(), {3, 2});
  transposed.strides = {4, 12};
  tb::dump("../escape", values);
  tb::dump("not.selected", values);

  const tb::DumpPrefix encoder("enc.");
  tb::dump("in", transposed);
  for (int block = 0; block < 5; ++block) {
    const tb::DumpPrefix inner("block.");
    tb::dump("out", std::array{static_cast<float>(block), NAN}, "a \"stage\"");
  }
}
