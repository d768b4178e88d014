#include "record/launch.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <xxhash.h>

#include <cctype>

#include "analysis/selection.h"
#include "record/environment.h"
#include "record/keeper.h"
#include "report/text.h"
#include "report/verdict_report.h"
#include "source/trace_folder.h"

namespace tensorblame {
namespace {

/// A command may hold tokens and passwords, and a trace gets shared. Joining a run needs only to
/// tell whether two commands are the same, so a short digest is all that is stored. It leaves out
/// the digits, since the nodes of a job differ in their number.
std::string digest_of(const std::vector<std::string>& command) {
  std::string text = fmt::format("{}", fmt::join(command, " "));
  std::erase_if(text, [](unsigned char c) { return std::isdigit(c) != 0; });
  return fmt::format("{:06x}", XXH3_64bits(text.data(), text.size()) >> 40);
}

bool is_launcher_of_ranks(const std::vector<std::string>& command) {
  return std::ranges::any_of(command, [](const std::string& word) {
    return word.contains("torchrun") ||
           is_one_of(std::filesystem::path(word).filename().string(),
                     "torch.distributed.run torch.distributed.launch accelerate deepspeed");
  });
}

/// A second run into the same folder is a mistake, unless it is another node or a requeued job.
bool is_same_job(const Start& ours, bool has_ranks, const std::filesystem::path& trace) {
  const auto launches = read_launches(trace);
  const auto is_starting = [](const auto& launch) { return launch->start.time == 0; };
  if (std::ranges::all_of(launches, is_starting)) return has_ranks;
  const bool is_requeued = std::getenv("SLURM_RESTART_COUNT") != nullptr;
  return std::ranges::any_of(launches, [&](const auto& launch) {
    const Start& theirs = launch->start;
    const bool is_beside = theirs.host != host_name() ? !launch->end : launch->running && has_ranks;
    return theirs.command == ours.command && (is_beside || is_requeued);
  });
}

void check_settings(const recorder::Settings& settings) {
  for (const std::string& rule : settings.rules) Rule::parse(rule);
  const Ranges steps_must_parse(settings.steps, "step");
  if (Keeper(settings).is_selective() && settings.level == recorder::Level::stats)
    throw Error("there is nothing to keep at the level \"stats\": choose \"sketch\" or \"values\"");
  if (settings.budget < 1 << 20 || settings.budget > std::uint64_t{1} << 50)
    throw Error(
        fmt::format("the budget is {} bytes, and must be from 1MiB to 1PiB", settings.budget));
  if (settings.every < 1) throw Error("`every` must be 1 or more");
}

}  // namespace

void throw_cannot_start(const Error& cause) {
  throw Error(fmt::format(
      "{}. Name a folder for the trace that can be written and has room, with -o DIR (the first "
      "argument in Python)",
      cause.what()));
}

Launch::Launch(const std::optional<std::filesystem::path>& folder, recorder::Settings settings,
               const std::vector<std::string>& command, bool appends)
    : settings_(std::move(settings)) {
  check_settings(settings_);
  try {
    start(folder, command, appends);
  } catch (const FolderTaken&) {
    throw;
  } catch (const Error& error) {
    abandon();
    throw_cannot_start(error);
  }
}

void Launch::start(const std::optional<std::filesystem::path>& folder,
                   const std::vector<std::string>& command, bool appends) {
  Start start = job_from_environment();
  const bool has_ranks = std::exchange(start.rank, -1) >= 0 || is_launcher_of_ranks(command);
  start.launcher = true;
  start.command = {digest_of(command)};
  settings_.trace = create_trace_folder(folder, [&](const std::filesystem::path& trace) {
    return appends || is_same_job(start, has_ranks, trace);
  });
  std::error_code ignored;
  std::filesystem::remove(settings_.trace / stop_marker, ignored);
  writer_.emplace(settings_.trace, start);
  // Stored here too, for the case that no process ever checks them.
  RuleId id = 0;
  for (const std::string& rule : settings_.rules)
    writer_->write(RuleStatus{++id, Rule::parse(rule).text()});
  earlier_latest_ = set_latest_trace(settings_.trace);
}

void Launch::abandon() {
  if (std::error_code ignored; writer_) std::filesystem::remove_all(folder(), ignored);
  writer_.reset();
  if (!settings_.trace.empty()) abandon_trace_folder(settings_.trace);
  if (earlier_latest_) set_latest_trace(*earlier_latest_);
}

int Launch::finish(const End& end) {
  try {
    if (writer_) writer_->finish(end);
    writer_.reset();
    return print_closing_lines(end);
  } catch (const std::exception& error) {
    writer_.reset();
    write_to_stderr(fmt::format("tensorblame: there is no verdict: {}\n", printable(error.what())));
    return 2;
  }
}

int Launch::print_closing_lines(const End& end) const {
  const Verdict verdict = make_verdict(std::make_shared<Trace>(Trace::open(settings_.trace)));
  std::string text = closing_text(verdict, end.exit_status != 0);
  if (verdict.ops == 0 && verdict.unobserved.empty()) {
    text +=
        "  Ops are recorded from PyTorch and ONNX Runtime in a Python that has tensorblame "
        "(`python -m pip install tensorblame`),\n"
        "  from ggml as a shared library, and from programs that call the Debugger. A program with "
        "ggml linked in statically\n"
        "  must include <tensorblame/ggml_record.h>.\n";
  } else if (!verdict.faults.empty()) {
    std::error_code ignored;
    const auto near = std::filesystem::proximate(settings_.trace, ignored).string();
    text += fmt::format("  see it again: tensorblame why {}\n",
                        printable(near.starts_with("..") ? settings_.trace.string() : near));
  }
  write_to_stderr(text);
  return verdict.exit_status();
}

}  // namespace tensorblame
