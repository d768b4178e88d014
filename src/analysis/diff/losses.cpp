#include "analysis/diff/losses.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "analysis/blame/verdict.h"

namespace tensorblame {
namespace {

std::string interruption_of(const Verdict& verdict) {
  if (verdict.running) return "is still running";
  if (verdict.signal != 0)
    return fmt::format("was killed by signal {} ({})", verdict.signal,
                       strsignal(static_cast<int>(verdict.signal)));
  if (verdict.died) return "died before it could close its trace";
  if (!verdict.dead.empty())
    return fmt::format("lost process {}, which was killed or crashed",
                       verdict.dead.front()->start.pid);
  return verdict.failed ? "ended with an error" : "";
}

}  // namespace

Losses losses_of(const Source& source) {
  if (source.trace() == nullptr) return {};
  const Verdict verdict = make_verdict(source.trace());
  // A verdict reads only the journals, and a diff needs the ops.
  const bool has_damaged_ops = std::ranges::any_of(
      verdict.trace->streams, [](const auto& stream) { return stream->for_each_op({}) > 0; });
  return {interruption_of(verdict), verdict.running, verdict.incomplete || has_damaged_ops,
          verdict.ops_dropped};
}

}  // namespace tensorblame
