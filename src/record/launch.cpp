#include "record/launch.h"

#include <fmt/format.h>

#include "record/keeper.h"
#include "report/text.h"
#include "report/verdict_report.h"
#include "source/trace_folder.h"

namespace tensorblame {

Launch::Launch(const std::optional<std::filesystem::path>& folder, recorder::Settings settings,
               std::vector<std::string> command)
    : settings_(std::move(settings)) {
  for (const std::string& rule : settings_.rules) Rule::parse(rule);
  const Keeper filters_must_parse(settings_);
  if (filters_must_parse.is_selective() && settings_.level == recorder::Level::stats)
    throw Error("there is nothing to keep at the level \"stats\": choose \"sketch\" or \"values\"");
  settings_.trace = create_trace_folder(folder);
  // The command is for people to recognise the run by, and must fit one record.
  constexpr std::size_t most_words = 64;
  constexpr std::size_t longest_word = 512;
  command.resize(std::min(command.size(), most_words));
  for (std::string& word : command) word.resize(std::min(word.size(), longest_word));
  writer_.emplace(settings_.trace, Start{.launcher = true, .command = std::move(command)},
                  settings_.budget);
  // Stored here too, for the case that no process ever checks them.
  RuleId id = 0;
  for (const std::string& rule : settings_.rules)
    writer_->write(RuleStatus{++id, Rule::parse(rule).text()});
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
