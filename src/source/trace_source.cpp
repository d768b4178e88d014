// A trace as a source: every op's outputs, each module's output, and the tensors recorded by name.
#include <fmt/format.h>

#include "source/kept_items.h"
#include "source/source.h"
#include "source/tensor_names.h"
#include "source/trace.h"

namespace tensorblame {
namespace {

bool encloses(std::string_view outer, std::string_view module) {
  return module.starts_with(outer) &&
         (module.size() == outer.size() || module[outer.size()] == '.');
}

/// Turns one stream's records into items.
class StreamReader {
 public:
  StreamReader(const Stream& stream, std::uint64_t number, const std::function<void(Item&)>& visit)
      : stream_(stream),
        number_(number),
        visit_(visit),
        kept_(stream, number << 48 | std::uint64_t{1} << 47) {}

  std::int64_t read() {
    const auto add = [&](const auto& record) { this->add(record); };
    const auto keep = [&](const auto& record) { kept_.add(record); };
    const std::int64_t damaged = stream_.for_each_op({add, add, keep, keep});
    leave_modules({});
    return damaged;
  }

 private:
  std::uint64_t id_of(ValueId value) const {
    return value.op == 0 ? 0 : number_ << 48 | value.op << 8 | (value.slot & 0xff);
  }

  Item item_at(const Place& place, std::int64_t step, const StoredOutput& output) const {
    Item item{.dtype = output.dtype,
              .shape = output.shape,
              .role = place.phase == Phase::backward ? Role::gradient : Role::activation,
              .step = step,
              .rank = stream_.start.rank,
              .attempt = stream_.attempt,
              .module = std::string(text_of(place.module)),
              .summary = output.summary};
    if (place.site != nullptr) {
      item.file = text_of(place.site->file);
      item.line = place.site->line;
    }
    if (place.detail != nullptr)
      item.inner = {std::string(text_of(place.detail->file)), place.detail->line};
    return item;
  }

  void add(const StoredOp& op) {
    const bool is_forward = op.place.phase == Phase::forward;
    leave_modules(is_forward ? text_of(op.place.module) : "");
    std::vector<std::uint64_t> inputs;
    inputs.reserve(op.inputs.size());
    for (const ValueId input : op.inputs) inputs.push_back(id_of(input));
    const std::vector<Read> reads = kept_.reads(op.index, inputs, [&](Item& input) {
      std::tie(input.step, input.rank) = std::tie(op.step, stream_.start.rank);
      visit_(input);
    });
    for (std::size_t i = 0; i < reads.size(); ++i) {
      if (inputs[i] == 0) inputs[i] = reads[i].own;
    }
    std::erase(inputs, 0);

    for (std::uint32_t slot = 0; slot < op.outputs.size(); ++slot) {
      const StoredOutput& output = op.outputs[slot];
      if (output.summary.count != element_count(output.shape)) continue;  // It was only allocated.
      Item item = item_at(op.place, op.step, output);
      item.name = op_output_name(op.name, op.place, slot);
      item.op = text_of(known_as(op.name, op.place));
      if (op.place.phase == Phase::backward) item.kernel = text_of(op.name);
      item.id = id_of({op.index, slot});
      item.index = static_cast<std::int64_t>(op.index);
      item.inputs = inputs;
      if (output.replaces.op != 0) item.inputs.push_back(id_of(output.replaces));
      item.start = stream_.start.time + op.start;
      item.duration = op.duration;
      item.thread = number_ << 16 | op.thread;
      item.is_intermediate = true;
      item.is_update = op.place.phase == Phase::optimizer;
      kept_.complete_output(op.index, slot, reads, id_of(output.replaces), item);
      const bool may_be_output = is_forward && slot == 0 && can_be_non_finite(output.dtype);
      if (may_be_output && !item.module.empty() && !stream_.progress.names_module_outputs)
        last_in_module_ = item;
      visit_(item);
    }
  }

  void add(const StoredTensor& tensor) {
    Item item = item_at(tensor.place, tensor.step, tensor.value);
    item.name = text_of(tensor.name);
    item.op = text_of(tensor.op);
    item.index = static_cast<std::int64_t>(tensor.index);
    item.role = tensor.role;
    item.update_ratio = tensor.update_ratio;
    item.ratio_is_exact = tensor.ratio_is_exact;
    kept_.complete_named(tensor.index, item);
    visit_(item);
  }

  /// No code ran to see what a module returned, so that is taken to be the last thing it computed.
  void leave_modules(std::string_view next) {
    if (!last_in_module_) return;
    std::string& module = last_in_module_->module;
    while (!module.empty() && !encloses(module, next)) {
      Item output = *last_in_module_;
      output.name = module;
      output.inputs = {std::exchange(output.id, 0)};
      output.duration = 0;
      output.is_intermediate = false;
      visit_(output);
      const std::size_t dot = module.rfind('.');
      module.resize(dot == std::string::npos ? 0 : dot);
    }
    if (module.empty()) last_in_module_.reset();
  }

  const Stream& stream_;
  std::uint64_t number_;
  const std::function<void(Item&)>& visit_;
  KeptItems kept_;
  std::optional<Item> last_in_module_;
};

std::vector<std::string> gaps_of(const Trace& trace) {
  std::vector<std::string> gaps = trace.notices;
  std::uint64_t dropped = 0;
  for (const auto& stream : trace.streams) {
    dropped += stream->ops_dropped;
    for (const auto& [id, gap] : stream->gaps) {
      if (!std::ranges::contains(gaps, text_of(gap.what))) gaps.emplace_back(text_of(gap.what));
    }
  }
  if (dropped > 0)
    gaps.push_back(fmt::format("{} ops that were dropped to keep within the budget", dropped));
  return gaps;
}

class TraceSource : public Source {
 public:
  /// Of the streams from `first` up to `end`.
  TraceSource(std::shared_ptr<const Trace> trace, std::size_t first, std::size_t end)
      : trace_(std::move(trace)), first_(first), end_(end) {}

  std::vector<std::string> for_each(const std::function<void(Item&)>& visit) const override {
    std::vector<std::string> gaps;
    if (first_ == 0) gaps = gaps_of(*trace_);
    for (std::size_t number = first_; number < end_; ++number) {
      const Stream& stream = *trace_->streams[number];
      if (const auto damaged = StreamReader(stream, number, visit).read() + stream.damaged_blocks)
        gaps.push_back(fmt::format("{} damaged blocks in {}", damaged, stream.folder.string()));
    }
    return gaps;
  }

  std::vector<std::unique_ptr<Source>> parts(std::size_t at_most) const override {
    std::vector<std::unique_ptr<Source>> parts;
    const auto& streams = trace_->streams;
    for (std::size_t first = first_, end = first + 1; end <= end_; ++end) {
      const bool is_due = (end - first_) * at_most >= (end_ - first_) * (parts.size() + 1);
      if (end == end_ || (is_due && streams[end]->start.rank != streams[end - 1]->start.rank))
        parts.push_back(std::make_unique<TraceSource>(trace_, std::exchange(first, end), end));
    }
    return parts;
  }

  std::shared_ptr<const Trace> trace() const override { return trace_; }

 private:
  std::shared_ptr<const Trace> trace_;
  std::size_t first_;
  std::size_t end_;
};

}  // namespace

std::unique_ptr<Source> source_of(std::shared_ptr<const Trace> trace) {
  const std::size_t streams = trace->streams.size();
  return std::make_unique<TraceSource>(std::move(trace), 0, streams);
}

}  // namespace tensorblame
