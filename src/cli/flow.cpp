#include "cli/commands.h"
#include "cli/options.h"
#include "report/hit_report.h"

namespace tensorblame::cli {

void add_flow(CLI::App& app, int& status) {
  struct Options {
    SourceOptions source;
    bool json = false;
  };
  const auto options = std::make_shared<Options>();
  CLI::App* command = app.add_subcommand(
      "flow", "Print each layer's gradient norm and update ratio over the steps");
  options->source.add_to(*command);
  options->source.add_selection_to(*command);
  command->add_flag("--json", options->json, "Print one JSON document");
  command->footer("Example:\n  tensorblame flow --step 0-100");
  command->callback([options, &status] {
    const std::vector<LayerFlow> layers = gradient_flow(*options->source.open());
    if (layers.empty())
      throw Error(options->source.paths().front().string() +
                  " has no gradients or weight updates by step");
    print(options->json ? flow_json(layers) : flow_text(layers));
    status = 0;
  });
}

}  // namespace tensorblame::cli
