#pragma once

#include <functional>
#include <vector>

#include "source/source.h"
#include "source/stream_writer.h"
#include "tensorblame/recorder.h"

namespace tensorblame {

/// What has been kept of one version of a buffer.
struct KeptBuffer {
  std::uint64_t keeper = 0;
  ValueId writer;
  std::optional<DType> whole_as;  ///< Set if the writer's output was kept, and is all of it.
  std::vector<KeptTensor> reads;  ///< Of a weight, or of an input that is about to be overwritten.
};

/// Keeps sketches or values, for a recording above the level of statistics.
class Keeper {
 public:
  explicit Keeper(const recorder::Settings& settings);

  bool is_selective() const { return static_cast<bool>(filter_); }

  /// Before an op that may overwrite its inputs.
  void prepare(const Op& op, StreamWriter& writer);
  /// Before the op's own record is written, and while its inputs' buffers name their old writers.
  void keep(const Op& op, const StoredOp& stored, StreamWriter& writer);
  void keep(const StoredTensor& tensor, const View& values, StreamWriter& writer);
  /// For a weight that cannot be read once it is loaded.
  void keep_ahead(const Operand& weight, StreamWriter& writer);

 private:
  bool is_wanted(const Op& op, std::size_t slot) const;
  KeptBuffer& state_of(Buffer& buffer) const;
  bool needs_own_copy(const Op& op, const Operand& input) const;
  std::optional<KeptTensor> keep_input(const Op& op, const Operand& input, StreamWriter& writer);
  void add_contents(const View& view, Threads threads, KeptTensor& kept,
                    StreamWriter& writer) const;

  std::uint64_t id_;
  recorder::Level level_;
  bool has_ops_ = false;
  std::function<bool(const Item&)> filter_;  ///< Empty if everything is kept.
};

}  // namespace tensorblame
