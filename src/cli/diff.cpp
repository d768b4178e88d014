#include "analysis/diff/diff.h"

#include "cli/commands.h"
#include "cli/options.h"
#include "export/output.h"
#include "formats/open.h"
#include "report/diff_report.h"
#include "report/text.h"
#include "source/file.h"
#include "tensor/words.h"

namespace tensorblame::cli {
namespace {

struct DiffArguments {
  std::string reference;
  std::string candidate;
  std::string new_tolerances;
  ComparisonOptions comparison;
  bool all = false;
  bool quiet = false;
  bool json = false;
};

int run_diff(const DiffArguments& arguments) {
  const DiffOptions options = arguments.comparison.parse();
  const bool writes = !arguments.new_tolerances.empty();
  if (writes && exists(std::filesystem::symlink_status(arguments.new_tolerances)))
    throw Error(arguments.new_tolerances +
                " already exists, and is never replaced: remove it or name another file");

  const Diff result =
      diff(*open_source(arguments.reference), *open_source(arguments.candidate), options, writes);
  if (writes) {
    const bool is_sound = std::ranges::all_of(result.pairs, [](const Pair& pair) {
      return pair.difference && pair.difference->mismatched == 0;
    });
    if (!is_sound || result.pairs.empty())
      throw Error(
          "tolerances come from a good run, with values, equal shapes and no NaN: compare the two "
          "without --write-tolerances");
    // Whoever takes a run to be good has answered the doubt about its limits, but no other.
    for (const Doubt& doubt : result.doubts) {
      if (doubt.kind != Doubt::Kind::loose_limit)
        throw Error("tolerances come from a run that was checked in full, but " + doubt.reason);
    }
    Staging staging(arguments.new_tolerances, false);
    write_new_file(staging.path(), tolerances_json(result));
    staging.commit();
    write_to_stderr("wrote tolerances to " + printable(arguments.new_tolerances) + "\n");
    if (!arguments.json) return 0;
  }
  print(arguments.json ? diff_json(result)
                       : diff_text(result, arguments.quiet ? DiffRows::failing
                                           : arguments.all ? DiffRows::all
                                                           : DiffRows::usual));
  return writes ? 0 : result.exit_status();
}

}  // namespace

void add_diff(CLI::App& app, int& status) {
  const auto arguments = std::make_shared<DiffArguments>();
  CLI::App* command = app.add_subcommand(
      "diff", "Compare a port or a new run with its reference, and name the first wrong op");
  command->add_option("reference", arguments->reference, "A trace, checkpoint or dump")->required();
  command->add_option("candidate", arguments->candidate, "Another, which is judged against it")
      ->required();
  arguments->comparison.add_to(*command);
  command
      ->add_option("--write-tolerances", arguments->new_tolerances,
                   "Take this run to be good, and write its bounds to a new file")
      ->type_name("FILE");
  auto* all = command->add_flag("--all", arguments->all, "Print a row for every tensor");
  command->add_flag("-q,--quiet", arguments->quiet, "Print only what fails, and the last line")
      ->excludes(all);
  command->add_flag("--json", arguments->json, "Print one JSON document");
  command->footer(
      "The status is 0 for identical or noise, 1 for diverged, and 2 for inconclusive.\n\n"
      "Example:\n"
      "  tensorblame run -o ref  --level values -- python reference.py\n"
      "  tensorblame run -o port --level values -- llama-completion -m model.gguf -p Hello -n 1\n"
      "  tensorblame diff ref port");
  command->callback([arguments, &status] { status = run_diff(*arguments); });
}

}  // namespace tensorblame::cli
