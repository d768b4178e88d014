// MindSpore's dump folders: rank_R/NET/GRAPH/ITERATION/, with .npy files or a statistic.csv.
#include <map>
#include <set>

#include "formats/csv.h"
#include "formats/protobuf.h"
#include "formats/readers.h"
#include "source/file.h"
#include "tensor/words.h"

namespace tensorblame {
namespace fs = std::filesystem;
namespace {

/// File names have an op's full name with these characters replaced, or only its last part.
std::string flattened(std::string_view name) {
  std::string flat(name);
  std::ranges::replace_if(
      flat, [](char c) { return c == '.' || c == '/' || c == '\\' || c == ' '; }, '_');
  return flat;
}

struct Node {
  std::string full_name;
  std::int64_t position = INT64_MAX;
  std::string file;
  std::uint32_t line = 0;
  std::vector<std::string> inputs;  ///< The full names of ops, and the names of parameters.
};

/// What a rank's folder says of one graph, beside its tensors.
class Graph {
 public:
  Graph(const fs::path& rank, const std::string& id) {
    const fs::path order =
        rank / "execution_order" / fmt::format("ms_execution_order_graph_{}.csv", id);
    std::int64_t position = 0;
    const std::string names = exists(order) ? read_text_file(order, largest_header) : "";
    for (const std::string_view name : split(names, '\n')) node(trim(name)).position = position++;
    const fs::path structure =
        rank / "graphs" / fmt::format("ms_output_trace_code_graph_{}.pb", id);
    if (exists(structure)) read_structure(*InputFile::open(structure, true));
  }

  const Node* find(std::string_view name) const {
    const auto found = by_file_name_.find(flattened(name));
    return found != by_file_name_.end() ? found->second : nullptr;
  }

 private:
  Node& node(std::string_view full_name) {
    Node& entry = nodes_[std::string(full_name)];
    entry.full_name = full_name;
    by_file_name_[flattened(full_name)] = &entry;
    by_file_name_.try_emplace(flattened(full_name.substr(full_name.rfind('/') + 1)), &entry);
    return entry;
  }

  void read_structure(const InputFile& file) {
    std::map<std::string_view, std::string_view> full_names;
    for (const Message& proto : Message(file, file.bytes()).child(4).children(1)) {
      Node& entry = node(proto[8].text());
      for (const Message& input : proto.children(1)) {
        const auto known = full_names.find(input[1].text());
        entry.inputs.emplace_back(known != full_names.end() ? known->second : input[1].text());
      }
      // A Load only stands for its parameter, and is not dumped.
      full_names[proto[2].text()] = proto[3].text() == "Load" && !entry.inputs.empty()
                                        ? proto.children(1)[0][1].text()
                                        : proto[8].text();
      read_source_line(proto[9].text(), entry);
    }
  }

  /// Frames read "# In file PATH:LINE...", innermost first.
  static void read_source_line(std::string_view stack, Node& entry) {
    constexpr std::string_view lead = "# In file ";
    for (std::string_view frame : split(stack, '\n')) {
      frame = trim(frame);
      const std::size_t colon = frame.find(':');
      if (!frame.starts_with(lead) || colon == frame.npos ||
          frame.substr(0, colon).contains("-packages/"))
        continue;
      entry.file = frame.substr(lead.size(), colon - lead.size());
      entry.line =
          parse_integer(
              frame.substr(colon + 1, frame.find_first_not_of("0123456789", colon + 1) - colon - 1))
              .value_or(0);
      return;
    }
  }

  std::map<std::string, Node> nodes_;
  std::map<std::string, const Node*> by_file_name_;
};

/// One input or output of one op.
struct Dumped {
  std::string op_type;
  std::string op_name;
  std::int64_t time = 0;
  bool is_output = true;
  std::int64_t slot = 0;
  Item item;
};

/// From TYPE.NAME.TASK.STREAM.TIME.input|output.SLOT.FORMAT[.DTYPE].npy, where NAME may hold dots.
std::optional<Dumped> parse_file_name(std::string_view name) {
  const auto parts = split(name, '.');
  for (std::size_t io = parts.size() - std::min<std::size_t>(parts.size(), 4); io >= 5; --io) {
    if (!is_one_of(parts[io], "input output") || !parse_integer(parts[io + 1])) continue;
    return Dumped{std::string(parts[0]), std::string(parts[1].begin(), parts[io - 4].end()),
                  parse_integer(parts[io - 1]).value_or(0), parts[io] == "output",
                  *parse_integer(parts[io + 1])};
  }
  return std::nullopt;
}

Dumped read_statistics(const CsvTable::Row& row) {
  const auto count = [&](std::string_view column) {
    const double value = row.number(column);
    return value >= 0 && value < 0x1p60 ? static_cast<std::int64_t>(value) : -1;
  };
  Dumped dumped{std::string(row["op type"]), std::string(row["op name"]), count("timestamp"),
                to_lower(row["io"]) != "input", count("slot")};
  Item& item = dumped.item;
  const std::string_view shape = row["shape"];
  for (const std::string_view extent :
       split(shape.substr(std::min<std::size_t>(1, shape.size()), shape.size() - 2), ',')) {
    if (const auto size = parse_integer(trim(extent))) item.shape.push_back(*size);
  }
  const auto dtype = parse_dtype(row["data type"]);
  item.dtype = dtype.value_or(DType::float32);
  item.known.dtype = dtype.has_value();
  Summary summary{.count = element_count(item.shape),
                  .zero = count("zero count"),
                  .negative = count("negative zero count"),  // It counts the elements below zero.
                  .min = row.number("min value"),
                  .max = row.number("max value"),
                  .mean = row.number("avg value")};
  const std::array counts{count("nan count"), count("positive inf count"),
                          count("negative inf count")};
  item.known.kinds = std::ranges::min(counts) >= 0;
  // Newer releases let NaN and Inf flow into the statistics, and by default do not count them.
  bool spoilt = false;
  for (const std::string_view column : {"min value", "max value", "avg value", "l2norm value"}) {
    spoilt |= !row[column].empty() && row[column] != "null" && !std::isfinite(row.number(column));
  }
  if (spoilt) summary.min = summary.max = summary.mean = Summary::none;
  // At least one release merges its threads' means wrongly from this size up.
  if (summary.count >= 20000) summary.mean = Summary::none;
  if (summary.negative < 0) summary.zero = -1;
  std::tie(summary.nan, summary.pos_inf, summary.neg_inf) =
      item.known.kinds ? std::tuple(counts[0], counts[1], counts[2])
                       : std::tuple<std::int64_t, std::int64_t, std::int64_t>(spoilt, 0, 0);
  item.summary = summary;
  return dumped;
}

std::vector<Dumped> read_iteration(const fs::path& folder, Items& unread) {
  std::map<std::string, std::string> long_names;
  if (exists(folder / "mapping.csv")) {
    for (const auto& cells : CsvTable(folder / "mapping.csv").all_rows()) {
      if (cells.size() >= 2) long_names[cells[0]] = cells[1];
    }
  }
  std::vector<Dumped> tensors;
  std::set<std::tuple<std::string, bool, std::int64_t>> have_values;
  for (const fs::path& path : list_folder(folder)) {
    const std::string name = path.filename();
    if (path.extension() == ".csv") continue;
    auto dumped = parse_file_name(long_names.contains(name) ? long_names[name] : name);
    if (!dumped || path.extension() != ".npy") {
      unread.push_back(skipped_item(
          name,
          "it is not a .npy file named as a tensor; Ascend's own format needs its converter"));
      continue;
    }
    dumped->item = npy_item(path, name);
    have_values.emplace(flattened(dumped->op_name), dumped->is_output, dumped->slot);
    tensors.push_back(std::move(*dumped));
  }
  if (exists(folder / "statistic.csv")) {
    CsvTable(folder / "statistic.csv")
        .for_each({"op name", "io", "slot", "shape"}, [&](const CsvTable::Row& row) {
          Dumped dumped = read_statistics(row);
          if (!have_values.contains({flattened(dumped.op_name), dumped.is_output, dumped.slot}))
            tensors.push_back(std::move(dumped));
        });
  }
  return tensors;
}

void add_iteration(std::vector<Dumped> tensors, const Graph& graph, std::int64_t rank,
                   std::int64_t step, Items& items) {
  std::ranges::stable_sort(tensors, {}, [&](const Dumped& x) {
    const Node* node = graph.find(x.op_name);
    return std::pair(x.op_type == "Parameter" ? -1
                     : node != nullptr        ? node->position
                                              : INT64_MAX,
                     x.time);
  });
  std::map<std::string, std::vector<std::uint64_t>> outputs_of;
  std::map<std::string, std::vector<std::uint64_t>> inputs_of;
  for (Dumped& dumped : tensors) {
    const Node* node = graph.find(dumped.op_name);
    const std::string& op = node != nullptr ? node->full_name : dumped.op_name;
    Item& item = items.emplace_back(std::move(dumped.item));
    item.name = fmt::format("{}:{}{}", op, dumped.is_output ? "" : "input.", dumped.slot);
    item.op = dumped.op_type;
    item.role = dumped.op_type == "Parameter"        ? Role::weight
                : to_lower(op).contains("gradients") ? Role::gradient
                                                     : Role::activation;
    item.rank = rank;
    item.step = step;
    item.id = items.size();
    item.start = std::clamp<std::int64_t>(dumped.time, 0, INT64_MAX / 1000) * 1000;
    item.is_copy = !dumped.is_output;
    const auto producers =
        node != nullptr ? std::span(node->inputs) : std::span<const std::string>();
    for (std::size_t i = 0; i < producers.size(); ++i) {
      if (!dumped.is_output && std::cmp_not_equal(i, dumped.slot)) continue;
      item.inputs.insert(item.inputs.end(), outputs_of[producers[i]].begin(),
                         outputs_of[producers[i]].end());
    }
    item.follows_in_order = item.inputs.empty() && (!dumped.is_output || inputs_of[op].empty()) &&
                            dumped.op_type != "Parameter";
    if (dumped.is_output)
      item.inputs.insert(item.inputs.end(), inputs_of[op].begin(), inputs_of[op].end());
    (dumped.is_output ? outputs_of : inputs_of)[op].push_back(item.id);
    if (node != nullptr) std::tie(item.file, item.line) = std::pair(node->file, node->line);
  }
}

}  // namespace

std::unique_ptr<Source> open_mindspore(std::span<const fs::path> rank_folders) {
  Items items;
  for (const fs::path& rank : rank_folders) {
    const std::int64_t number =
        *parse_integer(fs::weakly_canonical(rank).filename().string().substr(5));
    std::map<fs::path, Graph> graphs;
    std::multimap<std::int64_t, fs::path> iterations;
    const auto numbered_in = [](const fs::path& folder) {
      auto paths = is_directory(folder) ? list_folder(folder) : std::vector<fs::path>();
      std::erase_if(paths, [](const fs::path& path) {
        return !parse_integer(path.filename().string()) || !is_directory(path);
      });
      return paths;
    };
    for (const fs::path& net : list_folder(rank)) {
      for (const fs::path& graph : numbered_in(net)) {
        graphs.try_emplace(graph, rank, graph.filename());
        for (const fs::path& iteration : numbered_in(graph))
          iterations.emplace(*parse_integer(iteration.filename().string()), iteration);
      }
    }
    for (const auto& [step, folder] : iterations) {
      add_iteration(read_iteration(folder, items), graphs.at(folder.parent_path()), number, step,
                    items);
    }
  }
  return source_of(std::move(items));
}

}  // namespace tensorblame
