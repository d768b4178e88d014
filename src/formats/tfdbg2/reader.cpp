// TensorFlow's debug dumps: eager executions, and traces of the ops inside graphs.
#include <map>
#include <set>
#include <unordered_map>

#include "formats/readers.h"
#include "formats/tfdbg2/records.h"
#include "formats/tfdbg2/tensor_proto.h"

namespace tensorblame {
namespace {

/// TensorFlow keeps this many events unless told otherwise, and leaves no mark where it drops some.
constexpr std::size_t usual_buffer = 1000;

class DumpReader {
 public:
  void read_file_set(const std::filesystem::path& metadata) {
    const std::size_t first_file = files_.size();
    std::map<std::string_view, std::size_t> records;
    for (const std::string_view suffix : tfdbg2_files) {
      const Input file =
          InputFile::open(std::filesystem::path(metadata).replace_extension(suffix), true);
      inputs_.push_back(file);
      const std::size_t unread = for_each_record(*file, [&](const Message& event) {
        ++records[suffix];
        add(event, first_file);
      });
      if (suffix == "metadata" && records[suffix] == 0)
        file->fail("it holds no valid record, so this is not a tfdbg2 dump");
      if (unread > 0)
        gaps_.push_back(fmt::format("the last {} bytes of {}, which are torn or corrupt", unread,
                                    file->path().string()));
    }
    const std::size_t executions = records["execution"];
    const std::size_t traces = records["graph_execution_traces"];
    if (executions == usual_buffer || traces == usual_buffer ||
        (executions == traces && traces > 0)) {
      gaps_.emplace_back(
          "any earlier ops that TensorFlow's circular buffer dropped (circular_buffer_size=-1 "
          "keeps all)");
    }
  }

  std::unique_ptr<Source> finish() {
    std::ranges::stable_sort(events_, {}, &Event::time);
    for (const Event& event : events_) event.is_eager ? add_execution(event) : add_trace(event);
    return source_of(std::move(items_), std::move(gaps_));
  }

 private:
  struct Event {
    double time;
    bool is_eager;
    Message body;
  };
  struct Frame {
    std::string_view file;
    std::uint32_t line;
  };
  using Key = std::pair<std::string_view, std::string>;  ///< A graph, and an op or "op:slot" in it.

  void add(const Message& event, std::size_t first_file) {
    double time = 0;
    event.for_each([&](const Field& field) {
      const Message body(event.file(), field.bytes);
      if (field.number == event_wall_time && field.bytes.size() == sizeof time)
        std::memcpy(&time, field.bytes.data(), sizeof time);
      if (field.number == event_source_file) files_.push_back(body[1].text());
      if (field.number == event_op_creation)
        graph_ops_.insert_or_assign({body[4].text(), std::string(body[2].text())}, body);
      if (field.number == event_execution || field.number == event_trace) {
        events_.push_back(
            {time >= 0 && time < 9e9 ? time : 0, field.number == event_execution, body});
      }
      if (field.number == event_stack_frame) {
        const Message where = body.child(2);
        const std::uint64_t index = first_file + where[1].integer;
        frames_[body[1].text()] = {index < files_.size() ? files_[index] : "",
                                   static_cast<std::uint32_t>(where[2].integer)};
      }
    });
  }

  Item begin_item(std::string name, std::string_view op, const Message& location, double time) {
    Item item{.name = std::move(name),
              .role = Role::activation,
              .op = std::string(op),
              .id = items_.size() + 1,
              .start = static_cast<std::int64_t>(time * 1e9),
              .known = Item::Known::nothing(),
              .summary = Summary{.zero = -1}};
    for (const Message& id : location.children(2)) {  // Outermost first.
      const auto frame = frames_.find(id.text());
      if (frame == frames_.end()) continue;
      const std::string_view file = frame->second.file;
      const auto contains = [&](std::string_view part) { return file.contains(part); };
      if (contains("site-packages/") || contains("dist-packages/") ||
          contains("__autograph_generated") || file.starts_with("<frozen"))
        continue;
      item.file = file;
      item.line = frame->second.line;
    }
    return item;
  }

  void add_execution(const Event& event) {
    const Message& execution = event.body;
    std::vector<std::uint64_t> inputs;
    for (const std::int64_t id : execution.integers(4)) {
      const auto found = eager_tensors_.find(id);
      inputs.push_back(found != eager_tensors_.end() ? found->second : Item::unrecorded);
    }
    // A function's call is stamped after the traces of its ops, and returns what none of them read.
    if (!execution[3].bytes.empty())
      inputs.insert(inputs.end(), unread_traces_.begin(), unread_traces_.end());
    if (!execution[3].bytes.empty()) unread_traces_.clear();
    const std::string_view op = execution[1].text();
    const auto outputs = execution.integers(5);
    const auto tensors = execution.children(7);
    const std::uint64_t number = executions_++;
    for (std::size_t slot = 0; slot < outputs.size(); ++slot) {
      Item item =
          begin_item(fmt::format("{}#{}:{}", op, number, slot), op, execution.child(8), event.time);
      item.inputs = inputs;
      // An output that was filtered out leaves no entry, and then it is not known which is which.
      if (tensors.size() == outputs.size())
        read_debug_tensor(tensors[slot], execution[6].integer, item);
      eager_tensors_[outputs[slot]] = item.id;
      items_.push_back(std::move(item));
    }
  }

  void add_trace(const Event& event) {
    const Message& trace = event.body;
    const std::string_view graph = trace[1].text();
    const std::string op_name(trace[2].text());
    const auto found = graph_ops_.find({graph, op_name});
    const Message op = found != graph_ops_.end() ? found->second : Message(trace.file(), {});
    Item item = begin_item(fmt::format("{}:{}", op_name, trace[3].integer), op[1].text(),
                           op.child(8), event.time);
    item.module = op[3].text();
    for (const Message& input : op.children(6)) {
      item.inputs.push_back(producer_of(graph, input.text()));
      unread_traces_.erase(item.inputs.back());
    }
    read_debug_tensor(trace.child(5), trace[4].integer, item);
    graph_tensors_[{graph, item.name}] = item.id;
    unread_traces_.insert(item.id);
    items_.push_back(std::move(item));
  }

  /// Identity has no trace of its own.
  std::uint64_t producer_of(std::string_view graph, std::string_view tensor) const {
    for (int hops = 0; hops < deepest_nesting; ++hops) {
      if (const auto traced = graph_tensors_.find({graph, std::string(tensor)});
          traced != graph_tensors_.end())
        return traced->second;
      const auto op = graph_ops_.find({graph, std::string(tensor.substr(0, tensor.rfind(':')))});
      if (op == graph_ops_.end() || op->second[1].text() != "Identity") break;
      tensor = op->second[6].text();
    }
    return Item::unrecorded;
  }

  std::vector<Input> inputs_;
  std::vector<std::string_view> files_;
  std::unordered_map<std::string_view, Frame> frames_;
  std::map<Key, Message> graph_ops_;
  std::vector<Event> events_;
  std::unordered_map<std::int64_t, std::uint64_t> eager_tensors_;
  std::map<Key, std::uint64_t> graph_tensors_;
  std::set<std::uint64_t> unread_traces_;
  std::uint64_t executions_ = 0;
  Items items_;
  std::vector<std::string> gaps_;
};

}  // namespace

std::unique_ptr<Source> open_tfdbg2(std::span<const std::filesystem::path> metadata_files) {
  DumpReader reader;
  std::set<std::string> runs;
  for (const auto& path : metadata_files) {
    const Input file = InputFile::open(path);
    for_each_record(
        *file, [&](const Message& event) { runs.emplace(event.child(event_metadata)[3].text()); });
    if (runs.size() > 1)
      file->fail(
          "it is from another run than the other files in its folder; give each run a folder of "
          "its own");
    reader.read_file_set(path);
  }
  return reader.finish();
}

}  // namespace tensorblame
