#include "record/alarm.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "record/environment.h"
#include "record/trap.h"
#include "report/text.h"
#include "tensorblame/recorder.h"

namespace tensorblame {
namespace {

void add_copies(std::span<const Operand> operands, Host::Tensors& copies) {
  for (const Operand& operand : operands) {
    if (operand.lost || operand.view.data == nullptr || operand.access == Access::allocated)
      continue;
    std::string name(operand.argument.empty() ? "result" : operand.argument);
    while (std::ranges::contains(copies, name, &Host::Tensors::value_type::first)) name += '\'';
    copies.emplace_back(name, Tensor::copy_of(operand.view));
  }
}

}  // namespace

void respond(const Alarm& alarm, const Site* site, std::span<const Operand> inputs,
             std::span<const Operand> outputs) {
  if (alarm.prints) write_to_stderr(alarm.text);

  Host* host = recorder::host();
  if (alarm.pauses && host != nullptr) {
    std::vector<Operand> tensors;
    std::ranges::copy_if(inputs, std::back_inserter(tensors),
                         [](const Operand& x) { return x.buffer != nullptr; });
    Host::Tensors offending;
    add_copies(tensors, offending);
    add_copies(outputs, offending);
    host->pause(site, offending);
  } else if (alarm.pauses) {
    trap_into_debugger("");
  }
  if (alarm.stops.empty()) return;
  close(creat((alarm.stops / stop_marker).c_str(), 0666));
  if (host != nullptr) return host->stop();
  std::fflush(nullptr);
  std::_Exit(1);
}

}  // namespace tensorblame
