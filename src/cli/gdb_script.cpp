#include <fmt/format.h>

#include "cli/commands.h"
#include "embedded/gdb_command.h"

namespace tensorblame::cli {

void add_gdb_script(CLI::App& app, int& /*status*/) {
  CLI::App* command =
      app.add_subcommand("gdb-script", "Print a script that gives gdb `tensor-summary`");
  command->footer("Example:\n  tensorblame gdb-script >> ~/.gdbinit");
  command->callback([] {
    print(fmt::format("python\n{}EXECUTABLE = {:?}\nend\n", embedded::gdb_command,
                      std::filesystem::read_symlink("/proc/self/exe").string()));
  });
}

}  // namespace tensorblame::cli
