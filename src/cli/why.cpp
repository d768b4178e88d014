#include "cli/commands.h"
#include "report/verdict_report.h"
#include "source/trace_folder.h"

namespace tensorblame::cli {

void add_why(CLI::App& app, int& status) {
  struct Options {
    std::optional<std::string> source;
    bool json = false;
  };
  const auto options = std::make_shared<Options>();
  CLI::App* command = app.add_subcommand("why", "Say where each harmful NaN or Inf was born");
  command->add_option("source", options->source, "A trace; by default the latest run from here");
  command->add_flag("--json", options->json, "Print one JSON document");
  command->footer("Example:\n  tensorblame why --json | jq '.faults[0].line'");
  command->callback([options, &status] {
    const auto folder =
        options->source ? std::filesystem::path(*options->source) : latest_trace_folder();
    const Verdict verdict = make_verdict(std::make_shared<Trace>(Trace::open(folder)));
    print(options->json ? verdict_json(verdict) : verdict_text(verdict));
    status = verdict.exit_status();
  });
}

}  // namespace tensorblame::cli
