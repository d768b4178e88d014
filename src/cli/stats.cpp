#include "cli/commands.h"
#include "cli/options.h"
#include "report/stats_report.h"
#include "report/text.h"

namespace tensorblame::cli {

void add_stats(CLI::App& app, int& status) {
  struct Options {
    SourceOptions source;
    StatsStyle style;
    bool json = false;
    bool csv = false;
  };
  const auto options = std::make_shared<Options>();
  CLI::App* command = app.add_subcommand("stats", "Print a row of statistics for each tensor");
  options->source.add_to(*command);
  options->source.add_selection_to(*command);
  command
      ->add_option("--sort", options->style.sort_by, "Order by this key of --json, such as abs_max")
      ->type_name("COLUMN");
  command->add_flag("-r,--reverse", options->style.descending, "Put the largest first");
  auto* json_flag = command->add_flag("--json", options->json, "Print one JSON document");
  command->add_flag("--csv", options->csv, "Print CSV")->excludes(json_flag);
  command->footer("Example:\n  tensorblame stats model.safetensors -n '*.mlp.*' --sort abs_max -r");
  command->callback([options, &status] {
    using enum StatsStyle::Format;
    options->style.format = options->json ? json : options->csv ? csv : text;
    options->style.colour = use_colour();
    if (write_stats(*options->source.open(), options->style, print) > 0) return;
    write_to_stderr("tensorblame: no tensor was found\n");
    status = could_not_do_the_job;
  });
}

}  // namespace tensorblame::cli
