#include "analysis/blame/stored.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "report/verdict_report.h"

namespace tensorblame::cli {

void add_why(CLI::App& app, int& status) {
  struct Options {
    SourceOptions source;
    bool json = false;
  };
  const auto options = std::make_shared<Options>();
  CLI::App* command = app.add_subcommand("why", "Say where each harmful NaN or Inf was born");
  options->source.add_to(*command);
  command->add_flag("--json", options->json, "Print one JSON document");
  command->footer("Example:\n  tensorblame why --json | jq '.faults[0].line'");
  command->callback([options, &status] {
    const Verdict verdict = make_verdict(*options->source.open());
    print(options->json ? verdict_json(verdict) : verdict_text(verdict));
    status = verdict.exit_status();
  });
}

}  // namespace tensorblame::cli
