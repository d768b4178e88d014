#include <fmt/format.h>

#include "cli/commands.h"
#include "cli/progress.h"
#include "kernels/cpu/target.h"
#include "kernels/cuda/device.h"
#include "report/text.h"
#include "source/file.h"
#include "tensorblame/error.h"

namespace tensorblame::cli {

void print(std::string_view text) {
  clear_progress();
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw_system_error("write to", "standard output");
  }
}

namespace {

int run_command_line(int argc, char** argv) {
  CLI::App app("A numerical debugger for tensor programs.", "tensorblame");
  app.set_version_flag("--version", [] {
    return fmt::format("tensorblame {}\ncpu: {}\ncuda: {}", TENSORBLAME_VERSION,
                       name(cpu::active_target()), cuda::status());
  });
  app.footer("Exit status: 0 nothing found, 1 something found, 2 could not do the job.");
  app.get_formatter()->enable_footer_formatting(false);
  app.require_subcommand(0, 1);
  int status = 0;
  for (const auto add : {add_run, add_why, add_stats, add_check, add_show, add_diff, add_view,
                         add_flow, add_export, add_gdb_script})
    add(app, status);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : could_not_do_the_job;
  }
  if (!app.get_subcommands().empty()) return status;
  write_to_stderr(app.help());
  return could_not_do_the_job;
}

}  // namespace
}  // namespace tensorblame::cli

int main(int argc, char** argv) {
  try {
    return tensorblame::cli::run_command_line(argc, argv);
  } catch (const tensorblame::SyntaxError& error) {
    tensorblame::write_to_stderr(fmt::format("tensorblame: {}\n", error.what()));
    return tensorblame::cli::could_not_do_the_job;
  } catch (const std::exception& error) {
    tensorblame::cli::clear_progress();
    tensorblame::write_to_stderr("tensorblame: " + tensorblame::printable(error.what()) + "\n");
    return tensorblame::cli::could_not_do_the_job;
  }
}
