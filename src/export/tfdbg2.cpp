// Every tensor as an eager execution with a health summary, which is what TensorBoard's Debugger V2
// raises alerts on. Whole tensors would hang it.
#include <fmt/format.h>

#include <map>

#include "export/export.h"
#include "export/output.h"
#include "formats/tfdbg2/records.h"
#include "source/stream_writer.h"
#include "tensorblame/health.h"

namespace tensorblame {
namespace {

constexpr std::string_view host = "tensorblame";

class DumpWriter {
 public:
  explicit DumpWriter(const std::filesystem::path& folder) : started_(wall_time()) {
    create_directory(folder);
    for (const std::string_view suffix : tfdbg2_files) {
      files_.try_emplace(suffix, folder / fmt::format("tfdbg_events.{}.{}.{}",
                                                      started_ / 1'000'000'000, host, suffix));
    }
    write("metadata", event_metadata, started_,
          MessageWriter()
              .text(1, "tensorblame")
              .text(2, "debug.Event:1")
              .text(3, fmt::format("{:08x}", static_cast<std::uint32_t>(started_))));
  }

  void add(Item& item) {
    const Summary& summary = item.summarize();
    const bool is_full =
        item.known.kinds && summary.zero >= 0 && item.known.dtype && !is_complex(item.dtype);
    const HealthMode mode = is_full            ? HealthMode::full_health
                            : item.known.kinds ? HealthMode::concise_health
                                               : HealthMode::curt_health;
    const std::vector<double> slots =
        health(summary, is_full ? item.dtype : DType::float32, item.shape, mode);
    MessageWriter tensor;
    tensor.integer(1, 2).child(
        2, MessageWriter().child(2, MessageWriter().integer(1, std::ssize(slots))));
    tensor.text(4, as_text(std::as_bytes(std::span(slots))));

    MessageWriter execution;
    execution.text(1, printable(item.id != 0 && !item.op.empty() ? item.op : item.name))
        .integer(2, 1);
    for (const std::uint64_t input : item.inputs) {
      if (const auto found = ids_.find(input); found != ids_.end())
        execution.integer(4, found->second);
    }
    if (item.id != 0) ids_[item.id] = written_;
    execution.integer(5, written_++).integer(6, static_cast<int>(mode)).child(7, tensor);
    if (!item.file.empty())
      execution.child(8, MessageWriter().text(1, host).text(2, frame_id(item)));
    latest_ = std::max(latest_ + 1000, item.start > 0 ? item.start : started_);
    write("execution", event_execution, latest_, execution);
  }

  std::uint64_t finish() {
    for (auto& [suffix, file] : files_) file.close();
    return written_;
  }

 private:
  void write(std::string_view suffix, int field, std::int64_t time, const MessageWriter& body) {
    files_.at(suffix).write(frame_record(MessageWriter()
                                             .real(event_wall_time, static_cast<double>(time) / 1e9)
                                             .child(field, body)
                                             .bytes()));
  }

  std::string frame_id(const Item& item) {
    const auto [file, is_new_file] = source_files_.try_emplace(item.file, source_files_.size());
    if (is_new_file)
      write("source_files", event_source_file, started_,
            MessageWriter().text(1, printable(item.file)).text(2, host));
    const auto [frame, is_new_frame] = frames_.try_emplace(
        {file->second, item.line}, fmt::format("{}-{}", file->second, item.line));
    if (is_new_frame) {
      const MessageWriter where = MessageWriter()
                                      .integer(1, file->second)
                                      .integer(2, item.line)
                                      .text(4, printable(item.module));
      write("stack_frames", event_stack_frame, started_,
            MessageWriter().text(1, frame->second).child(2, where));
    }
    return frame->second;
  }

  std::int64_t started_;
  std::int64_t latest_ = 0;
  std::int64_t written_ = 0;
  std::map<std::string_view, OutputFile> files_;
  std::map<std::uint64_t, std::int64_t> ids_;
  std::map<std::string, std::int64_t> source_files_;
  std::map<std::pair<std::int64_t, std::uint32_t>, std::string> frames_;
};

}  // namespace

std::uint64_t write_tfdbg2(const Source& source, const std::filesystem::path& path) {
  DumpWriter writer(path);
  source.for_each([&](Item& item) {
    if (item.skipped.empty() && item.known.health) writer.add(item);
  });
  return writer.finish();
}

}  // namespace tensorblame
