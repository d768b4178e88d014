#include "analysis/blame/exhibit.h"

#include <atomic>

#include "analysis/blame/footprint.h"
#include "analysis/blame/op_type.h"

namespace tensorblame {
namespace {

/// Harmless births can be many, and each lives as long as some tensor holds its value.
constexpr std::int64_t most_held = 64 << 20;
std::atomic<std::int64_t> held = 0;

std::int64_t bytes_of(std::span<const View> views) {
  std::int64_t bytes = 0;
  for (const View& view : views) bytes += view.size() * itemsize(view.dtype);
  return bytes;
}

}  // namespace

std::shared_ptr<const Exhibit> make_exhibit(const Op& op, const Hop& birth,
                                            std::int64_t most_bytes) {
  const auto output =
      std::ranges::find(op.outputs, birth.shape, [](auto& x) { return x.view.shape; });
  if (op.speller == nullptr || output == op.outputs.end()) return nullptr;
  const auto is_kept = [](const Operand& input) { return input.buffer != nullptr && !input.lost; };
  const bool has_lost = std::ranges::any_of(op.inputs, &Operand::lost);
  if (has_lost && std::ranges::none_of(op.inputs, is_kept)) return nullptr;
  most_bytes = std::min(most_bytes, most_held - held);
  std::vector<std::size_t> tensors;
  std::vector<View> views;
  for (std::size_t i = 0; i < op.inputs.size(); ++i) {
    if (op.inputs[i].buffer == nullptr) continue;
    tensors.push_back(i);
    views.push_back(op.inputs[i].view);
  }
  Exhibit exhibit{.call = op.speller->spell(), .is_narrowed = bytes_of(views) > most_bytes};
  // Other ops take arguments, or write to tensors, that would no longer fit.
  const bool can_narrow = op.type->flow != Flow::concat &&
                          birth.index.size() == birth.shape.size() &&
                          !exhibit.call.contains(R"({"zeros")");
  for (std::size_t i = 0; i < views.size() && exhibit.is_narrowed && can_narrow; ++i) {
    const auto part = footprint(op, tensors[i], output->view, birth.index);
    if (!part) return nullptr;
    views[i] = select(views[i], *part);
  }
  exhibit.bytes = bytes_of(views);
  if (exhibit.call.empty() || exhibit.bytes > most_bytes) return nullptr;
  for (std::size_t i = 0; i < views.size(); ++i) {
    Exhibit::Input& input =
        exhibit.inputs.emplace_back(Exhibit::Input{views[i].dtype, views[i].shape});
    if (!op.inputs[tensors[i]].lost) input.values = Tensor::copy_of(views[i]);
  }
  held += exhibit.bytes;
  return {new Exhibit(std::move(exhibit)), [](const Exhibit* done) {
            held -= done->bytes;
            delete done;
          }};
}

}  // namespace tensorblame
