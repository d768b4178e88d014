#pragma once

#include <map>
#include <tuple>

#include "source/source.h"
#include "source/trace.h"
#include "source/value_store.h"

namespace tensorblame {

/// Adds to a stream's items what was kept beyond their summaries: values, sketches and calls. Those
/// records come just before the op or tensor that they belong to.
class KeptItems {
 public:
  /// The ids of inputs that no op wrote count up from `first_id`.
  KeptItems(const Stream& stream, std::uint64_t first_id)
      : store_(std::make_shared<ValueReader>(stream.folder)), next_id_(first_id) {}

  void add(const KeptTensor& tensor);
  void add(const StoredCall& call) { call_ = call; }

  /// What an op read, given the ids of its inputs' writers. An input that was stored by itself
  /// goes to `visit_new` the first time.
  std::vector<Read> reads(std::uint64_t index, std::span<const std::uint64_t> writers,
                          const std::function<void(Item&)>& visit_new);
  void complete_output(std::uint64_t index, std::uint32_t slot, const std::vector<Read>& reads,
                       std::uint64_t replaces, Item& item) const;
  void complete_named(std::uint64_t index, Item& item);

 private:
  using Identity = std::tuple<const Name*, DType, std::uint64_t, std::uint64_t>;

  static Identity identity_of(const KeptTensor& tensor, const Name* name);
  const KeptTensor* find(std::uint64_t index, bool is_input, std::uint32_t slot) const;
  void attach(const KeptTensor& tensor, const Dims& strides, Item& item) const;
  Item input_item(const KeptTensor& tensor) const;

  std::shared_ptr<ValueReader> store_;
  std::uint64_t next_id_;
  std::uint64_t index_ = 0;
  std::map<std::pair<bool, std::uint32_t>, KeptTensor> kept_;
  StoredCall call_;
  std::map<Identity, std::uint64_t> ids_;
};

}  // namespace tensorblame
