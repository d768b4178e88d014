#include "cli/commands.h"
#include "cli/options.h"
#include "report/hit_report.h"

namespace tensorblame::cli {

void add_check(CLI::App& app, int& status) {
  struct Options {
    SourceOptions source;
    RuleOptions rules;
    bool all = false;
    bool json = false;
  };
  const auto options = std::make_shared<Options>();
  CLI::App* command = app.add_subcommand("check", "Check the built-in rules, or the given ones");
  options->source.add_to(*command);
  options->rules.add_to(*command);
  options->source.add_selection_to(*command);
  command->add_flag("--all", options->all, "List every hit, and the notes too");
  command->add_flag("--json", options->json, "Print one JSON document");
  command->footer("Example:\n  tensorblame check model.gguf --watch 'blk.* if abs_max > 6e4'");
  command->callback([options, &status] {
    const std::vector<Rule> rules = options->rules.parse();
    const CheckResult result = check(*options->source.open(), rules);
    print(options->json ? check_json(result) : check_text(result, options->all));
    if (options->json) write_to_stderr(rule_warnings(result.rules));
    status = result.exit_status();
  });
}

}  // namespace tensorblame::cli
