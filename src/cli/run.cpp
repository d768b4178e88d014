#include <cstdlib>

#include "cli/child.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/preload.h"
#include "cli/unrecorded.h"
#include "embedded/sitecustomize.h"
#include "record/environment.h"
#include "record/launch.h"
#include "report/text.h"
#include "source/file.h"
#include "tensorblame/error.h"

namespace tensorblame::cli {
namespace fs = std::filesystem;
namespace {

struct RunOptions {
  std::optional<std::string> output;
  std::string level = "stats";
  recorder::Settings settings;
  RuleOptions rules;
  bool eager = false;
  bool append = false;
  std::vector<std::string> command;
};

/// Puts our sitecustomize on Python's path for the length of the run.
class PythonHook {
 public:
  explicit PythonHook(const fs::path& parent) : folder_(parent / "python") {
    try {
      if (std::error_code error; !fs::create_directory(folder_, error))
        throw_system_error("create", folder_, error.value());
      write_new_file(folder_ / "sitecustomize.py", embedded::sitecustomize);
    } catch (const Error& error) {
      throw_cannot_start(error);
    }
    // A path with a colon cannot be listed. The wheel's .pth file then does the job alone.
    if (folder_.string().contains(':')) return;
    const char* others = std::getenv("PYTHONPATH");
    const bool has_others = others != nullptr && *others != '\0';
    setenv("PYTHONPATH", (folder_.string() + (has_others ? std::string(":") + others : "")).c_str(),
           1);
  }
  ~PythonHook() {
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
  }
  PythonHook(const PythonHook&) = delete;
  PythonHook& operator=(const PythonHook&) = delete;

 private:
  fs::path folder_;
};

End record_command(const RunOptions& options, const Launch& launch) {
  const recorder::Settings& settings = launch.settings();
  const PythonHook hook(launch.folder());
  for (const auto& [name, value] : to_environment(settings)) setenv(name.c_str(), value.c_str(), 1);
  preload_ggml_adapter();
  if (options.eager) setenv("TORCHDYNAMO_DISABLE", "1", 1);
  if (!has_stderr()) setenv(no_stderr_variable, "1", 1);
  UnrecordedProcesses unrecorded(settings.trace);
  return run_child(options.command, [&] {
    unrecorded.look();
    std::error_code ignored;
    return settings.stop_at_fault && exists(settings.trace / stop_marker, ignored);
  });
}

std::vector<std::string> words_of_program(const CLI::App& command) {
  std::vector<std::string> words = command.remaining();
  if (!words.empty() && words.front() == "--") {
    words.erase(words.begin());
  } else if (!words.empty() && words.front().starts_with('-')) {
    throw Error("run has no option " + words.front() + ": see `tensorblame run --help`");
  }
  if (words.empty())
    throw Error("a command is required, as in `tensorblame run -- python train.py`");
  return words;
}

int run(const RunOptions& options) {
  Launch launch(options.output, options.settings, options.command, options.append);
  End end;
  try {
    end = record_command(options, launch);
  } catch (const std::exception&) {
    launch.abandon();  // The same -o must work once the command is corrected.
    throw;
  }
  const int status = launch.finish(end);
  if (end.signal != 0) die_of(static_cast<int>(end.signal));
  return end.exit_status != 0 ? static_cast<int>(end.exit_status) : status;
}

}  // namespace

void add_run(CLI::App& app, int& status) {
  const auto options = std::make_shared<RunOptions>();
  CLI::App* command = app.add_subcommand("run", "Run a program unchanged, and record it");
  command->add_option("-o,--output", options->output, "A new folder for the trace")
      ->type_name("DIR");
  command->add_option("--level", options->level, "What to keep of each tensor")
      ->type_name("stats|sketch|values");
  recorder::Keep& keep = options->settings.keep;
  add_repeatable(*command, "--keep", keep.names,
                 "Keep values or sketches only of names that match; may be repeated")
      ->type_name("PATTERN");
  command->add_option("--keep-op", keep.op, "Keep them only of ops that match")
      ->type_name("PATTERN");
  command->add_option("--keep-step", keep.steps, "Keep them only in these steps, such as 0,5-8")
      ->type_name("STEPS");
  options->rules.add_to(*command);
  command->add_flag("--break", options->settings.break_at_fault,
                    "Open pdb, or stop in gdb, at each new fault or hit");
  command->add_flag("--stop", options->settings.stop_at_fault,
                    "End the program at its first fault or hit");
  command->add_flag("--eager", options->eager, "Turn torch.compile off, to see inside its regions");
  std::map<std::string, double> units{{"b", 1}};
  for (double size = 1; const std::string prefix : {"k", "m", "g", "t"})
    units[prefix] = units[prefix + "b"] = units[prefix + "ib"] = size *= 1024;
  const auto set_budget = [options](double bytes) {
    options->settings.budget = bytes > 0 ? static_cast<std::uint64_t>(std::min(bytes, 0x1p60)) : 0;
  };
  command->add_option_function<double>("--budget", set_budget, "Disk for each process [256MiB]")
      ->transform(CLI::AsNumberWithUnit(units).description(""))
      ->type_name("SIZE");
  command
      ->add_option("--last", options->settings.last, "Keep only the newest N ops of each process")
      ->check(CLI::Range(std::int64_t{1}, INT64_MAX).description(""))
      ->type_name("N");
  command->add_option("--every", options->settings.every, "Record only every Nth step")
      ->type_name("N");
  command->add_option("--steps", options->settings.steps, "Record only these steps, such as 0,500-")
      ->type_name("STEPS");
  command->add_flag("--append", options->append, "Add to the trace in DIR, as after a restart");
  // A positional option would have its words parsed, and split "[a,b]" in two.
  command->prefix_command();
  command->usage("Usage: tensorblame run [OPTIONS] -- COMMAND...");
  command->footer("Example:\n  tensorblame run -- python train.py --epochs 3");
  command->callback([options, command, &status] {
    options->command = words_of_program(*command);
    for (const Rule& rule : options->rules.parse()) options->settings.rules.push_back(rule.text());
    options->settings.level = recorder::level_named(options->level);
    status = run(*options);
  });
}

}  // namespace tensorblame::cli
