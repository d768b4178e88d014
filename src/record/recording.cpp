#include "record/recording.h"

#include <fmt/format.h>
#include <unistd.h>

#include <bit>

#include "record/environment.h"
#include "report/text.h"
#include "report/verdict_report.h"
#include "source/trace_folder.h"

namespace tensorblame {

Recording::Recording(recorder::Settings settings, std::uint64_t ops_before)
    : settings_(std::move(settings)),
      ops_before_(ops_before),
      casebook_([this](const Finding& finding) {
        with_writer([&](StreamWriter& writer) { writer.write(finding); });
      }) {}

template <class Write>
void Recording::with_writer(Write write) {
  if (failed_) return;
  try {
    if (writer_ == nullptr) {
      const Start start{.rank = rank_from_environment(), .ops_before = ops_before_};
      writer_ = std::make_unique<StreamWriter>(settings_.trace, start, settings_.budget);
      clock_origin_ = now();
      if (has_steps_) writer_->note_steps();
    }
    write(*writer_);
  } catch (const std::exception& error) {
    failed_ = true;
    writer_.reset();
    write_to_stderr(
        fmt::format("tensorblame: {}. The trace ends here; the program goes on, and its "
                    "faults are still printed.\n",
                    printable(error.what())));
    leave_notice(settings_.trace,
                 fmt::format("the rest of process {}: {}", getpid(), error.what()));
  }
}

void Recording::write(StoredOp& op, std::int64_t start) {
  with_writer([&](StreamWriter& writer) {
    op.start = start - clock_origin_;
    writer.write(op);
  });
}

void Recording::note_unobserved(const Name* what, const Site* site) {
  const auto id = static_cast<std::uint32_t>(gaps_.size() + 1);
  Gap& gap = gaps_.try_emplace(what, Gap{id, what, site}).first->second;
  if (std::has_single_bit(static_cast<std::uint64_t>(++gap.times))) {
    with_writer([&](StreamWriter& writer) { writer.write(gap); });
  }
}

void Recording::note_steps() {
  if (std::exchange(has_steps_, true) || writer_ == nullptr) return;
  with_writer([](StreamWriter& writer) { writer.note_steps(); });
}

void Recording::note_handoff(const Link& link, std::uint64_t fingerprint) {
  const Handoff handoff{fingerprint, casebook_.sent(link), wall_time()};
  with_writer([&](StreamWriter& writer) { writer.write(handoff); });
}

bool Recording::announce(const Finding& finding, bool print) {
  std::error_code ignored;
  Entry entry{finding, getpid(), rank_from_environment(), has_steps_,
              std::filesystem::current_path(ignored)};
  Trace trace;
  if (finding.cause == Cause::outside) {
    try {
      trace = Trace::open(settings_.trace);
    } catch (const std::exception&) {
      // Without the other processes' records, the blame stays with the data as it arrived.
    }
    trace_to_sender(entry, trace);
  }
  if (entry.finding.outcome != Outcome::fault) return false;
  constexpr int most_printed = 5;
  if (print && ++faults_printed_ <= most_printed) {
    write_to_stderr(fmt::format("\ntensorblame: {}\n", fault_text(entry)));
  }
  return true;
}

void Recording::finish() {
  if (writer_ == nullptr) return;
  casebook_.flush();
  with_writer([&](StreamWriter& writer) {
    for (const auto& [what, gap] : gaps_) writer.write(gap);
    writer.finish({});
  });
}

}  // namespace tensorblame
