#include "record/recording.h"

#include <fmt/format.h>
#include <unistd.h>

#include <bit>

#include "record/environment.h"
#include "report/text.h"
#include "report/verdict_report.h"
#include "source/tensor_names.h"
#include "source/trace_folder.h"

namespace tensorblame {

Recording::Recording(recorder::Settings settings, std::uint64_t ops_before)
    : settings_(std::move(settings)),
      ops_before_(ops_before),
      casebook_([this](const Finding& finding) {
        with_writer([&](StreamWriter& writer) { writer.write(finding); });
      }) {
  for (const std::string& rule : settings_.rules) watcher_.add(Rule::parse(rule));
  if (settings_.level != recorder::Level::stats) keeper_.emplace(settings_);
}

template <class Write>
void Recording::with_writer(Write write) {
  if (failed_) return;
  try {
    if (writer_ == nullptr) {
      const Start start{.rank = rank_from_environment(), .ops_before = ops_before_};
      writer_ = std::make_unique<StreamWriter>(settings_.trace, start, settings_.budget);
      clock_origin_ = now();
      writer_->set_flags(flags_);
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

template <class Keep>
void Recording::with_keeper(Keep keep) {
  if (!keeper_) return;
  with_writer([&](StreamWriter& writer) {
    try {
      keep(*keeper_, writer);
    } catch (const std::exception& error) {
      // Values fill a disk long before statistics do, so those go on.
      keeper_.reset();
      write_to_stderr(fmt::format("tensorblame: {}. From here only statistics are kept.\n",
                                  printable(error.what())));
      note_unobserved(intern(fmt::format("the values of later ops: {}", error.what())), nullptr);
    }
  });
}

void Recording::prepare(const Op& op) {
  with_keeper([&](Keeper& keeper, StreamWriter& writer) { keeper.prepare(op, writer); });
}

void Recording::keep_weight(const Operand& weight) {
  with_keeper([&](Keeper& keeper, StreamWriter& writer) { keeper.keep_ahead(weight, writer); });
}

void Recording::write(StoredOp& stored, const Op& op) {
  with_keeper([&](Keeper& keeper, StreamWriter& writer) { keeper.keep(op, stored, writer); });
  with_writer([&](StreamWriter& writer) {
    stored.start = op.start - clock_origin_;
    writer.write(stored);
  });
  for (std::size_t slot = 0; slot < stored.outputs.size() && !settings_.rules.empty(); ++slot) {
    if (op.outputs[slot].access == Access::allocated) continue;
    watch(op_output_name(stored.name, op.place, slot), stored.outputs[slot], op.outputs[slot].view,
          op.place.phase == Phase::backward ? Role::gradient : Role::activation, op.step,
          known_as(stored.name, op.place), op.place.site);
  }
}

void Recording::write(const StoredTensor& tensor, const View& values) {
  with_keeper([&](Keeper& keeper, StreamWriter& writer) { keeper.keep(tensor, values, writer); });
  with_writer([&](StreamWriter& writer) { writer.write(tensor); });
  if (!settings_.rules.empty()) {
    watch(tensor.name->text, tensor.value, values, tensor.role, tensor.step, nullptr,
          tensor.place.site);
  }
}

void Recording::watch(std::string_view name, const StoredOutput& value, const View& values,
                      Role role, std::int64_t step, const Name* op, const Site* site) {
  std::vector<Hit> hits;
  if (watcher_.matches(name)) {
    const Site where = site != nullptr ? *site : Site{};
    watcher_.check({name, value.dtype, value.shape, value.summary,
                    values.data != nullptr && values.device.is_cpu() ? &values : nullptr, role,
                    step, text_of(op), text_of(where.file), where.line},
                   hits);
  }
  for (const Hit& hit : hits) note_hit(hit);
  if (std::has_single_bit(++tensors_watched_)) write_rule_statuses();
}

void Recording::write_rule_statuses() {
  for (const RuleStatus& status : watcher_.statuses()) {
    with_writer([&](StreamWriter& writer) { writer.write(status); });
  }
}

void Recording::note_hit(const Hit& hit) {
  constexpr std::uint64_t most_stored = 1000;
  const std::uint64_t count = ++hits_of_rule_[{hit.rule, is_finding(hit)}];
  if (count <= most_stored) with_writer([&](StreamWriter& writer) { writer.write(hit); });
  if (count == 1 && is_finding(hit)) alarm_ += fmt::format("tensorblame: {}\n", hit.str());
}

void Recording::note_unobserved(const Name* what, const Site* site) {
  const auto id = static_cast<std::uint32_t>(gaps_.size() + 1);
  Gap& gap = gaps_.try_emplace(what, Gap{id, what, site}).first->second;
  if (std::has_single_bit(static_cast<std::uint64_t>(++gap.times))) {
    with_writer([&](StreamWriter& writer) { writer.write(gap); });
  }
}

void Recording::set_flag(bool Progress::* flag) {
  if (std::exchange(flags_.*flag, true) || writer_ == nullptr) return;
  with_writer([&](StreamWriter& writer) { writer.set_flags(flags_); });
}

void Recording::note_handoff(const Link& link, std::uint64_t fingerprint) {
  const Handoff handoff{fingerprint, casebook_.sent(link), wall_time()};
  with_writer([&](StreamWriter& writer) { writer.write(handoff); });
}

void Recording::announce(const Finding& finding) {
  std::error_code ignored;
  Entry entry{finding, getpid(), rank_from_environment(), flags_.has_steps,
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
  if (entry.finding.outcome == Outcome::fault)
    alarm_ += fmt::format("\ntensorblame: {}\n", fault_text(entry));
}

void Recording::finish() {
  if (writer_ == nullptr) return;
  casebook_.flush();
  write_rule_statuses();
  with_writer([&](StreamWriter& writer) {
    for (const auto& [what, gap] : gaps_) writer.write(gap);
    writer.finish({});
  });
}

}  // namespace tensorblame
