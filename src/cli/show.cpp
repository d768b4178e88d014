#include "cli/commands.h"
#include "cli/options.h"
#include "report/stats_report.h"

namespace tensorblame::cli {

void add_show(CLI::App& app, int& status) {
  struct Options {
    SourceOptions source;
    std::string name;
    std::string slice;
    bool json = false;
  };
  const auto options = std::make_shared<Options>();
  CLI::App* command = app.add_subcommand(
      "show", "Show one tensor: its summary, where its bad values are, and its values");
  options->source.add_to(*command, false);
  command->add_option("name", options->name, "The tensor; it may be left out if there is only one");
  command->add_option("slice", options->slice, "A NumPy slice, such as '[0, 2:5, ...]'");
  options->source.add_selection_to(*command, false);
  command->add_flag("--json", options->json, "Print one JSON document");
  command->footer("Example:\n  tensorblame show model.safetensors wte.weight '[100:104, :8]'");
  command->callback([options, &status] {
    if (options->name.starts_with('[') && options->slice.empty())
      std::swap(options->name, options->slice);
    const Inspection inspection = inspect(*options->source.open(), options->name, options->slice);
    print(options->json ? inspection_json(inspection) : inspection_text(inspection));
    status = 0;
  });
}

}  // namespace tensorblame::cli
