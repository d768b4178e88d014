#include "cli/options.h"

#include <unistd.h>

#include "analysis/diff/bounds.h"
#include "cli/progress.h"
#include "formats/input.h"
#include "formats/open.h"
#include "source/trace_folder.h"
#include "tensor/words.h"

namespace tensorblame::cli {
namespace {

Dims parse_shape(const std::string& text) {
  std::string plain = text;
  std::ranges::replace_if(
      plain, [](char c) { return std::string_view("[](),xX").contains(c); }, ' ');
  Dims shape;
  for (const std::string_view extent : split(plain, ' ')) {
    if (extent.empty()) continue;
    if (!parse_integer(extent))
      throw Error(fmt::format("\"{}\" is not a shape such as 4,128", text));
    shape.push_back(*parse_integer(extent));
  }
  return shape;
}

/// The one that this program was installed with. A trace never has a say in what is run.
std::filesystem::path replay_python() {
  if (const char* chosen = std::getenv("TENSORBLAME_PYTHON")) return chosen;
  std::error_code error;
  const auto beside =
      std::filesystem::read_symlink("/proc/self/exe", error).parent_path() / "python3";
  return access(beside.c_str(), X_OK) == 0 ? beside : "python3";
}

}  // namespace

CLI::Option* add_repeatable(CLI::App& command, const std::string& name,
                            std::vector<std::string>& words, const std::string& help) {
  return command
      .add_option_function<std::string>(
          name, [&words](const std::string& word) { words.push_back(word); }, help)
      ->trigger_on_parse();
}

void RuleOptions::add_to(CLI::App& command) {
  add_repeatable(command, "-w,--watch", texts_,
                 "A rule, such as '*.grad if abs_max > 100'; may be repeated")
      ->type_name("RULE");
  add_repeatable(command, "--rules", files_, "A file with one rule on each line")
      ->type_name("FILE");
}

std::vector<Rule> RuleOptions::parse() const {
  std::vector<Rule> rules;
  std::ranges::transform(texts_, std::back_inserter(rules), Rule::parse);
  for (const std::string& file : files_)
    std::ranges::move(Rule::parse_file(file), std::back_inserter(rules));
  return rules;
}

void SourceOptions::add_to(CLI::App& command, bool takes_several) {
  CLI::Option* source =
      add_repeatable(command, "source", paths_,
                     "A trace, tensor file or dump; by default the latest run from here");
  if (takes_several) source->expected(1, CLI::detail::expected_max_vector_size);
  auto* dtype = command.add_option("--dtype", dtype_, "Read the file as raw binary of this type");
  command.add_option("--shape", shape_, "Its shape, such as 4,128; by default it is flat")
      ->needs(dtype);
}

void SourceOptions::add_selection_to(CLI::App& command, bool with_names) {
  if (with_names) {
    add_repeatable(command, "-n,--name", selection_.names,
                   "Only names that match this glob or /regex/; may be repeated")
        ->type_name("PATTERN");
  }
  command.add_option("--step", selection_.steps, "Only these steps, such as 0,5-8");
  command.add_option("--rank", selection_.ranks, "Only these ranks");
  command.add_option("--op", selection_.op,
                     "Only the outputs of ops that match this glob or /regex/");
  command.add_option("--line", selection_.line,
                     "Only what this source line made, such as train.py:12");
}

std::vector<std::filesystem::path> SourceOptions::paths() const {
  if (paths_.empty()) return {latest_trace_folder()};
  return {paths_.begin(), paths_.end()};
}

std::optional<RawLayout> SourceOptions::raw_layout() const {
  if (dtype_.empty()) return std::nullopt;
  const auto dtype = parse_dtype(dtype_);
  if (!dtype)
    throw Error(fmt::format("\"{}\" is not a dtype such as float32, bf16 or int8", dtype_));
  return RawLayout{*dtype, shape_ ? parse_shape(*shape_) : Dims{-1}};
}

std::unique_ptr<Source> SourceOptions::open() const {
  return select(with_progress(open_source(paths(), raw_layout())), selection_);
}

void ComparisonOptions::add_to(CLI::App& command) {
  add_repeatable(command, "--map", map_,
                 "Pair these names, where * stands for the same text in both; may be repeated")
      ->type_name("REFERENCE=CANDIDATE");
  command.add_flag("--exact", options_.exact, "Compare bits");
  command
      .add_option("--precision", options_.precision,
                  "The coarsest type that the candidate computes in, if it is a dump")
      ->type_name("f16|bf16|q8_0|...");
  command.add_option("--max-abs", options_.bounds.max_abs,
                     "Hold each pair to this largest error [1e-3 for stage dumps]");
  command.add_option("--mean-abs", options_.bounds.mean_abs, "And to this mean error [1e-4]");
  command.add_option("--tolerances", tolerances_, "A JSON file of such bounds by name")
      ->type_name("FILE");
}

DiffOptions ComparisonOptions::parse() const {
  DiffOptions options = options_;
  options.python = replay_python();
  for (const std::string& entry : map_) {
    const std::size_t equals = entry.find('=');
    if (equals == entry.npos)
      throw Error("--map takes REFERENCE=CANDIDATE, and " + entry + " has no =");
    options.map.emplace_back(trim(std::string_view(entry).substr(0, equals)),
                             trim(std::string_view(entry).substr(equals + 1)));
  }
  if (!tolerances_.empty()) options.tolerances = read_tolerances(tolerances_);
  return options;
}

bool use_colour() {
  const char* refused = std::getenv("NO_COLOR");
  const char* terminal = std::getenv("TERM");
  return isatty(STDOUT_FILENO) != 0 && (refused == nullptr || *refused == '\0') &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

}  // namespace tensorblame::cli
