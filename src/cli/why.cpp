#include "analysis/blame/stored.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "export/repro.h"
#include "report/verdict_report.h"

namespace tensorblame::cli {

void add_why(CLI::App& app, int& status) {
  struct Options {
    SourceOptions source;
    std::optional<std::string> repro;
    bool json = false;
  };
  const auto options = std::make_shared<Options>();
  CLI::App* command = app.add_subcommand("why", "Say where each harmful NaN or Inf was born");
  options->source.add_to(*command);
  command->add_option("--repro", options->repro, "Write a script that reproduces the first fault")
      ->type_name("FILE");
  command->add_flag("--json", options->json, "Print one JSON document");
  command->footer("Example:\n  tensorblame why --json | jq '.faults[0].line'");
  command->callback([options, &status] {
    const Verdict verdict = make_verdict(*options->source.open());
    print(options->json ? verdict_json(verdict) : verdict_text(verdict));
    if (options->repro) {
      write_repro(verdict, *options->repro);
      write_to_stderr("wrote " + printable(*options->repro) + "\n");
    }
    status = verdict.exit_status();
  });
}

}  // namespace tensorblame::cli
