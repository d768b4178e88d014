#pragma once

#include <CLI/CLI.hpp>
#include <string_view>

namespace tensorblame::cli {

inline constexpr int could_not_do_the_job = 2;

// Each adds one subcommand, which sets `status` when it runs.
void add_run(CLI::App& app, int& status);
void add_why(CLI::App& app, int& status);
void add_stats(CLI::App& app, int& status);
void add_check(CLI::App& app, int& status);
void add_show(CLI::App& app, int& status);
void add_diff(CLI::App& app, int& status);
void add_view(CLI::App& app, int& status);
void add_flow(CLI::App& app, int& status);
void add_export(CLI::App& app, int& status);
void add_gdb_script(CLI::App& app, int& status);

/// Writes to stdout, and throws if that fails.
void print(std::string_view text);

}  // namespace tensorblame::cli
