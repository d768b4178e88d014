// Options that several commands share.
#pragma once

#include <CLI/CLI.hpp>
#include <optional>

#include "analysis/diff/diff.h"
#include "analysis/selection.h"
#include "formats/open.h"
#include "tensorblame/rule.h"

namespace tensorblame::cli {

/// One word each time, taken as it is: a list option would split "[a,b]" in two.
CLI::Option* add_repeatable(CLI::App& command, const std::string& name,
                            std::vector<std::string>& words, const std::string& help);

class RuleOptions {
 public:
  void add_to(CLI::App& command);
  std::vector<Rule> parse() const;

 private:
  std::vector<std::string> texts_;
  std::vector<std::string> files_;
};

class SourceOptions {
 public:
  /// Adds the source itself, and --dtype and --shape for raw binary.
  void add_to(CLI::App& command, bool takes_several = true);
  void add_selection_to(CLI::App& command, bool with_names = true);

  /// While it is read, a terminal is shown the progress.
  std::unique_ptr<Source> open() const;
  std::vector<std::filesystem::path> paths() const;
  std::optional<RawLayout> raw_layout() const;

 private:
  std::vector<std::string> paths_;
  std::string dtype_;
  std::optional<std::string> shape_;
  Selection selection_;
};

class ComparisonOptions {
 public:
  void add_to(CLI::App& command);
  DiffOptions parse() const;

 private:
  DiffOptions options_;
  std::vector<std::string> map_;
  std::string tolerances_;
};

bool use_colour();

}  // namespace tensorblame::cli
