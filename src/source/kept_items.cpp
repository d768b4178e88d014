#include "source/kept_items.h"

#include <xxhash.h>

#include <cstring>

#include "kernels/layout.h"
#include "kernels/quantised.h"

namespace tensorblame {

void KeptItems::add(const KeptTensor& tensor) {
  if (std::exchange(index_, tensor.index) != tensor.index) kept_.clear();
  kept_[{tensor.is_input, tensor.slot}] = tensor;
}

const KeptTensor* KeptItems::find(std::uint64_t index, bool is_input, std::uint32_t slot) const {
  const auto found = kept_.find({is_input, slot});
  return index == index_ && found != kept_.end() ? &found->second : nullptr;
}

KeptItems::Identity KeptItems::identity_of(const KeptTensor& tensor, const Name* name) {
  const std::string& sketch = tensor.sketch;
  return {name, tensor.value.dtype, tensor.blob ? tensor.blob->size : 0,
          tensor.blob ? tensor.blob->checksum : XXH3_64bits(sketch.data(), sketch.size())};
}

void KeptItems::attach(const KeptTensor& tensor, const Dims& strides, Item& item) const {
  if (tensor.blob) {
    item.values = store_->values(tensor, item.shape, strides);
    item.memory_strides = strides;
  }
  if (tensor.sketch.size() == sizeof(Sketch)) {
    const auto sketch = std::make_shared<Sketch>();
    std::memcpy(sketch->data(), tensor.sketch.data(), sizeof(Sketch));
    item.sketch = sketch;
  }
}

Item KeptItems::input_item(const KeptTensor& tensor) const {
  View view(nullptr, tensor.value.dtype, tensor.value.shape);
  view.strides = tensor.blob ? tensor.blob_strides : tensor.strides;
  const QuantisedType* type = quantised_type(tensor.quantised);
  if (type == nullptr) view = in_memory_order(view);
  Item item{.name = tensor.name != nullptr ? tensor.name->text : "input",
            .dtype = view.dtype,
            .stored_as = type != nullptr ? std::string(type->name) : "",
            .shape = view.shape,
            .role = tensor.role,
            .is_intermediate = tensor.role != Role::weight};
  attach(tensor, view.strides, item);
  if (!tensor.blob) item.summary = tensor.value.summary;
  return item;
}

std::vector<Read> KeptItems::reads(std::uint64_t index, std::span<const std::uint64_t> writers,
                                   const std::function<void(Item&)>& visit_new) {
  std::vector<Read> reads;
  if (index != index_ && index != call_.index) return reads;
  for (std::uint32_t slot = 0; slot < writers.size(); ++slot) {
    Read& read = reads.emplace_back(Read{.writer = writers[slot]});
    const KeptTensor* tensor = find(index, true, slot);
    if (tensor == nullptr) continue;
    read.is_weight = tensor->role == Role::weight;
    read.name = text_of(tensor->name);
    read.in_buffer = {tensor->value.dtype, tensor->value.shape, tensor->strides, tensor->offset};
    if (!tensor->blob && tensor->sketch.empty()) continue;
    read.own_strides = tensor->blob_strides;
    const auto [entry, is_new] = ids_.try_emplace(identity_of(*tensor, tensor->name), next_id_);
    read.own = entry->second;
    if (!is_new) continue;
    Item item = input_item(*tensor);
    item.id = next_id_++;
    item.is_copy = read.writer != 0;
    visit_new(item);
  }
  return reads;
}

void KeptItems::complete_output(std::uint64_t index, std::uint32_t slot,
                                const std::vector<Read>& reads, std::uint64_t replaces,
                                Item& item) const {
  const KeptTensor* tensor = find(index, false, slot);
  if (tensor == nullptr && index != call_.index) return;
  Call call{.reads = reads, .slot = slot, .replaces = replaces};
  if (index == call_.index) std::tie(call.text, call.epsilon) = std::tie(call_.text, call_.epsilon);
  if (tensor != nullptr && tensor->value.shape == item.shape) {
    attach(*tensor, tensor->blob_strides, item);
    call.in_buffer = {item.dtype, item.shape, tensor->strides, tensor->offset};
  }
  item.call = std::make_shared<Call>(std::move(call));
}

void KeptItems::complete_named(std::uint64_t index, Item& item) {
  const KeptTensor* tensor = find(index, false, 0);
  if (tensor == nullptr || tensor->value.shape != item.shape) return;
  attach(*tensor, tensor->blob_strides, item);
  // The ops that read a parameter then refer to this item, and bring no second one.
  if (item.role == Role::weight &&
      ids_.emplace(identity_of(*tensor, tensor->name), next_id_).second)
    item.id = next_id_++;
}

}  // namespace tensorblame
