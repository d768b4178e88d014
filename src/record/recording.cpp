#include "record/recording.h"

#include <fmt/format.h>
#include <unistd.h>

#include <bit>

#include "analysis/blame/exhibit.h"
#include "analysis/blame/senders.h"
#include "record/environment.h"
#include "report/text.h"
#include "report/verdict_report.h"
#include "source/tensor_names.h"
#include "source/trace_folder.h"

namespace tensorblame {
namespace {

std::vector<KeptTensor> store_inputs(const Exhibit& exhibit, StreamWriter& writer) {
  std::vector<KeptTensor> inputs;
  for (const auto& [dtype, shape, values] : exhibit.inputs) {
    KeptTensor& kept = inputs.emplace_back(KeptTensor{.value = {dtype, shape}});
    if (!values) continue;
    kept.blob = writer.store({values->view().bytes(), static_cast<std::size_t>(values->nbytes())});
    kept.blob_strides = values->view().strides;
    writer.ops().charge(kept.blob->size);
  }
  return inputs;
}

}  // namespace

Recording::Recording(recorder::Settings settings, std::uint64_t ops_before, const Process& process)
    : settings_(std::move(settings)),
      ops_before_(ops_before),
      process_(process),
      steps_(settings_.steps, "step"),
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
      Start start = job_from_environment();
      std::tie(start.rank, start.ops_before, start.is_fork) =
          std::tuple(rank(), ops_before_, process_.is_fork);
      writer_ = std::make_unique<StreamWriter>(
          settings_.trace, start, Retention{settings_.budget, settings_.last, settings_.every});
      clock_origin_ = now();
      writer_->write(flags_);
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

std::int64_t Recording::rank() const {
  return process_.rank >= 0 ? process_.rank : job_from_environment().rank;
}

bool Recording::wants(std::int64_t step) const {
  return step % settings_.every == 0 && steps_.contains(step);
}

std::int64_t Recording::room_for_inputs() const {
  return std::min<std::int64_t>(16 << 20, static_cast<std::int64_t>(settings_.budget / 16)) -
         input_bytes_;
}

void Recording::prepare(const Op& op) {
  with_keeper([&](Keeper& keeper, StreamWriter& writer) { keeper.prepare(op, writer); });
}

void Recording::keep_weight(const Operand& weight) {
  with_keeper([&](Keeper& keeper, StreamWriter& writer) { keeper.keep_ahead(weight, writer); });
}

void Recording::write(StoredOp& stored, const Op& op) {
  latest_index_ = op.index;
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
  latest_index_ = tensor.index;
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
  if (count > most_stored) return;
  with_writer([&](StreamWriter& writer) {
    writer.write(hit);
    if (is_finding(hit)) writer.ops().pin(OpLog::Keep::for_hit, latest_index_, process_.step);
  });
  if (count == 1 && is_finding(hit)) alarm_ += fmt::format("tensorblame: {}\n", hit.str());
}

void Recording::note_unobserved(const Name* what, const Site* site, Missed missed) {
  const auto id = static_cast<std::uint32_t>(gaps_.size() + 1);
  Gap& gap = gaps_.try_emplace({what, missed}, Gap{id, what, site, 0, missed}).first->second;
  if (std::has_single_bit(static_cast<std::uint64_t>(++gap.times))) {
    with_writer([&](StreamWriter& writer) { writer.write(gap); });
  }
}

void Recording::set_flag(bool Progress::* flag) {
  if (!std::exchange(flags_.*flag, true)) write_progress();
}

void Recording::write_progress() {
  if (writer_ == nullptr) return;
  flags_.rank = process_.rank;
  flags_.ops_dropped = writer_->ops().dropped();
  with_writer([&](StreamWriter& writer) { writer.write(flags_); });
}

void Recording::note_membership(const Membership& membership) {
  if (groups_.insert(membership.group).second)
    with_writer([&](StreamWriter& writer) { writer.write(membership); });
}

void Recording::note_handoff(const Link& link, const Handoff& handoff) {
  std::optional<Handoff> complete = casebook_.sent(link, handoff);
  if (!complete) return;
  complete->time = wall_time();
  with_writer([&](StreamWriter& writer) { writer.write(*complete); });
  // This process may never learn that it did harm. Some room is left for the faults that it does
  // see.
  constexpr std::size_t most_on_suspicion = 2;
  if (link.origin->cause > Cause::outside && !handoff.is_expected &&
      births_with_evidence_.size() < most_on_suspicion)
    keep_evidence(*link.origin);
}

Evidence Recording::keep_evidence(const Origin& origin) {
  const Hop& birth = origin.birth;
  const std::uint32_t line = birth.place.site != nullptr ? birth.place.site->line : 0;
  const std::uint32_t first_line = std::max(line, 5U) - 4;
  Evidence evidence{birth.op_index, first_line,
                    source_lines(birth.place.site, first_line, line + 3),
                    process_.trends.run_up(birth, process_.step)};
  if (!births_with_evidence_.insert(birth.op_index).second) return evidence;
  with_writer([&](StreamWriter& writer) {
    writer.ops().pin(OpLog::Keep::for_fault, birth.op_index, birth.step);
    constexpr std::size_t most_inputs = 64;
    const Exhibit* exhibit = origin.exhibit.get();
    if (exhibit != nullptr && exhibit->bytes <= room_for_inputs() &&
        exhibit->inputs.size() <= most_inputs) {
      try {
        evidence.inputs = store_inputs(*exhibit, writer);
        std::tie(evidence.call, evidence.is_narrowed) =
            std::tie(exhibit->call, exhibit->is_narrowed);
        input_bytes_ += exhibit->bytes;
      } catch (const Error&) {
        // A disk that is nearly full keeps the verdict, and `--repro` says what it lacks.
      }
    }
    writer.write(evidence);
    writer.sync_journal();
  });
  return evidence;
}

void Recording::announce(const Finding& finding, const Origin& origin) {
  std::error_code ignored;
  Entry entry{finding, getpid(), rank(), flags_.has_steps, std::filesystem::current_path(ignored)};
  if ((finding.mask ? *finding.mask : finding.birth()).transfer) {
    // Only the sender's records tell a fault from a mask, and all ranks must not read them at once.
    const Result result = finding.harm.result;
    if (finding.outcome != Outcome::fault || result == Result::host || result == Result::file)
      return;
    keep_evidence(origin);
    if (!std::exchange(has_told_of_arrival_, true))
      alarm_ += fmt::format("tensorblame: {}\n", arrival_line(entry));
    return;
  }
  Trace trace;
  if (finding.cause == Cause::outside) {
    try {
      trace = Trace::open(settings_.trace);
    } catch (const std::exception&) {
      // Without the other processes' records, the blame stays with the data as it arrived.
    }
    Senders(trace).follow(entry);
  }
  if (entry.finding.outcome != Outcome::fault) return;
  const Evidence evidence = keep_evidence(origin);
  entry.evidence = &evidence;
  alarm_ += fmt::format("\ntensorblame: {}\n", fault_text(entry));
}

void Recording::write_counts() {
  casebook_.flush();
  write_rule_statuses();
  write_progress();
  for (const auto& entry : gaps_)
    with_writer([&](StreamWriter& writer) { writer.write(entry.second); });
}

void Recording::flush() {
  if (writer_ == nullptr) return;
  write_counts();
  with_writer([](StreamWriter& writer) { writer.sync(); });
}

void Recording::finish() {
  if (writer_ == nullptr) return;
  write_counts();
  with_writer([](StreamWriter& writer) { writer.finish({}); });
}

}  // namespace tensorblame
