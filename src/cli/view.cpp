#include "cli/commands.h"
#include "cli/options.h"
#include "cli/server.h"
#include "export/output.h"
#include "formats/open.h"
#include "report/text.h"
#include "source/file.h"
#include "view/page.h"

namespace tensorblame::cli {
namespace {

struct ViewOptions {
  SourceOptions source;
  ComparisonOptions comparison;
  std::optional<std::string> html;
  bool values = false;
  int port = 0;
};

std::unique_ptr<view::Subject> open_subject(const ViewOptions& options) {
  const std::vector<std::filesystem::path> paths = options.source.paths();
  const auto title = [&](std::size_t i) {
    return weakly_canonical(absolute(paths[i])).filename().string();
  };
  if (paths.size() > 2)
    throw Error(
        "view takes one source, or two to compare. For the nodes of a run, name the folder that "
        "holds them");
  if (paths.size() == 2) {
    return view::diff_subject(
        title(1) + " against " + title(0),
        diff(*open_source(paths[0]), *open_source(paths[1]), options.comparison.parse()));
  }
  // The latest run may be another by the time that this one is opened again.
  return view::source_subject(title(0), [path = paths[0], raw = options.source.raw_layout()] {
    return open_source(path, raw);
  });
}

void write_page(const ViewOptions& options) {
  if (exists(std::filesystem::symlink_status(*options.html)))
    throw Error(*options.html +
                " already exists, and is never replaced: remove it or name another file");
  Staging staging(*options.html, false);
  write_new_file(staging.path(), view::self_contained_page(*open_subject(options), options.values));
  staging.commit();
  write_to_stderr(fmt::format(
      "wrote {}, with names, paths, source lines and statistics, and {} tensor values\n",
      printable(*options.html), options.values ? "some" : "no"));
}

}  // namespace

void add_view(CLI::App& app, int& status) {
  const auto options = std::make_shared<ViewOptions>();
  CLI::App* command = app.add_subcommand("view", "Show a source, or the diff of two, in a browser");
  options->source.add_to(*command);
  auto* html =
      command->add_option("--html", options->html, "Write the page as one file, and serve nothing")
          ->type_name("FILE");
  command->add_flag("--values", options->values, "Put tensor values in that file too")->needs(html);
  command->add_option("--port", options->port, "The port on 127.0.0.1; by default any free one")
      ->check(CLI::Range(0, 65535).description(""))
      ->excludes(html);
  options->comparison.add_to(*command);
  command->footer("Example:\n  tensorblame view --html report.html");
  command->callback([options, &status] {
    status = 0;
    if (options->html) return write_page(*options);
    serve(*open_subject(*options), options->port,
          [](const std::string& address) { print(address + "\n"); });
  });
}

}  // namespace tensorblame::cli
