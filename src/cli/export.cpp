#include "export/export.h"
#include "cli/commands.h"
#include "cli/options.h"

namespace tensorblame::cli {
namespace {

bool holds(const std::filesystem::path& outer, const std::filesystem::path& inner) {
  const auto way = weakly_canonical(inner).lexically_relative(weakly_canonical(absolute(outer)));
  return !way.empty() && *way.begin() != "..";
}

}  // namespace

void add_export(CLI::App& app, int& status) {
  struct Options {
    SourceOptions source;
    std::string format;
    std::string output;
    bool force = false;
  };
  const auto options = std::make_shared<Options>();
  CLI::App* command =
      app.add_subcommand("export", "Write a source in a format that other tools read");
  options->source.add_to(*command);
  command->add_option("--to", options->format, "The format")
      ->required()
      ->check(
          CLI::IsMember(std::vector<std::string>(export_formats.begin(), export_formats.end())));
  command->add_option("-o,--output", options->output, "The file or folder to create")->required();
  command->add_flag("--force", options->force, "Replace it if it exists");
  options->source.add_selection_to(*command);
  command->footer(
      "Example:\n  tensorblame export model.gguf --to safetensors -o model.safetensors");
  command->callback([options, &status] {
    const auto source = options->source.open();
    std::vector<std::filesystem::path> precious = options->source.paths();
    precious.push_back(std::filesystem::current_path());
    for (const std::filesystem::path& path : precious) {
      if (options->force && holds(options->output, path))
        throw Error(options->output +
                    " is or holds the source or the working directory, and is never replaced");
    }
    const ExportResult result =
        export_source(*source, options->format, options->output, options->force);
    write_to_stderr(omission_lines(result.skipped, {}) + "wrote " +
                    counted(result.tensors, "tensor") + " to " + printable(options->output) + "\n");
    status = 0;
  });
}

}  // namespace tensorblame::cli
