#include "record/launch.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cctype>

#include "analysis/selection.h"
#include "record/environment.h"
#include "record/keeper.h"
#include "report/text.h"
#include "report/verdict_report.h"
#include "source/trace_folder.h"

namespace tensorblame {
namespace {

/// The nodes of a job differ in their number at most.
std::string without_digits(const std::vector<std::string>& command) {
  std::string text = fmt::format("{}", fmt::join(command, " "));
  std::erase_if(text, [](unsigned char c) { return std::isdigit(c) != 0; });
  return text;
}

bool launches_ranks(const Start& start) {
  return start.rank >= 0 || std::ranges::any_of(start.command, [](const std::string& word) {
           return word.find("torchrun") != std::string::npos ||
                  is_one_of(std::filesystem::path(word).filename().string(),
                            "torch.distributed.run torch.distributed.launch accelerate deepspeed");
         });
}

/// A second run into the same folder is a mistake, unless it is another node or a requeued job.
bool is_same_job(const Start& ours, const std::filesystem::path& trace) {
  const auto launches = read_launches(trace);
  const auto is_starting = [](const auto& launch) { return launch->start.time == 0; };
  if (std::ranges::all_of(launches, is_starting)) return launches_ranks(ours);
  const bool is_requeued = std::getenv("SLURM_RESTART_COUNT") != nullptr;
  return std::ranges::any_of(launches, [&](const auto& launch) {
    const Start& theirs = launch->start;
    const bool is_beside =
        theirs.host != host_name() ? !launch->end : launch->running && launches_ranks(ours);
    return without_digits(theirs.command) == without_digits(ours.command) &&
           (is_beside || is_requeued);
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

Launch::Launch(const std::optional<std::filesystem::path>& folder, recorder::Settings settings,
               std::vector<std::string> command, bool appends)
    : settings_(std::move(settings)) {
  check_settings(settings_);
  // The command is for people to recognise the run by, and must fit one record.
  constexpr std::size_t most_words = 64;
  constexpr std::size_t longest_word = 512;
  command.resize(std::min(command.size(), most_words));
  for (std::string& word : command) word.resize(std::min(word.size(), longest_word));
  Start start = job_from_environment();
  start.launcher = true;
  start.command = std::move(command);
  settings_.trace = create_trace_folder(folder, [&](const std::filesystem::path& trace) {
    return appends || is_same_job(start, trace);
  });
  std::filesystem::remove(settings_.trace / stop_marker);
  start.rank = -1;
  writer_.emplace(settings_.trace, start);
  // Stored here too, for the case that no process ever checks them.
  RuleId id = 0;
  for (const std::string& rule : settings_.rules)
    writer_->write(RuleStatus{++id, Rule::parse(rule).text()});
}

void Launch::abandon() {
  std::filesystem::remove_all(folder());
  writer_.reset();
  abandon_trace_folder(settings_.trace);
}

int Launch::finish(const End& end) {
  if (writer_) writer_->finish(end);
  writer_.reset();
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
