// An ordered stream of named tensors. A trace, a checkpoint and another tool's dump are all one.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/sketch.h"
#include "tensorblame/rule.h"
#include "tensorblame/tensor.h"

namespace tensorblame {

inline constexpr std::int64_t largest_decoded = std::int64_t{16} << 30;  ///< In bytes.

/// Throws if a tensor that takes little room as it is stored, being broadcast or sparse, is too
/// large to be gone through element by element.
void check_expanded_size(DType dtype, const Dims& shape);

/// A tensor's elements, read when they are asked for.
class Values {
 public:
  virtual ~Values() = default;

  /// Mapped if the format allows, and otherwise decoded into memory.
  virtual Tensor load() const = 0;

  /// In row-major order, in pieces that need little memory.
  virtual void for_each_piece(const std::function<void(const View&)>& visit) const {
    visit(load().view());
  }

  virtual Summary summarize() const;

  /// About `sample_size` elements from all over the tensor.
  virtual std::vector<double> sample() const = 0;
  static constexpr std::int64_t sample_size = 512;

  /// Whether reading is slow and keeps only one core busy.
  virtual bool is_compressed() const { return false; }
};

std::shared_ptr<const Values> values_of(Tensor tensor);

/// For a dump with more files than a process may map at once: each use calls `open` afresh.
std::shared_ptr<const Values> reopened_values(std::function<std::shared_ptr<const Values>()> open);

struct SourceLine {
  std::string file;
  std::uint32_t line = 0;
};

/// Where a tensor lay in its buffer, in bytes.
struct Placement {
  DType dtype = DType::float32;
  Dims shape;
  Dims strides;
  std::int64_t offset = 0;
};

/// One tensor that an op read. Other items are named by id, or 0 for none.
struct Read {
  std::uint64_t writer = 0;  ///< The last to write its buffer.
  std::uint64_t own = 0;     ///< It holds just these elements, where the writer does not have them.
  Dims own_strides;
  std::optional<Placement> in_buffer;
  bool is_weight = false;
  std::string name;
};

/// How an item was computed, in a trace that keeps more than statistics.
struct Call {
  std::string text;    ///< As `Op::call`. Empty if the op cannot be replayed.
  double epsilon = 0;  ///< As `Op::epsilon`.
  std::vector<Read> reads;
  std::uint32_t slot = 0;
  std::optional<Placement> in_buffer;
  std::uint64_t replaces = 0;  ///< The write before this one, if part of it lives on.
};

/// One tensor of a source. Whatever the source does not know is empty, or -1.
struct Item {
  std::string name;
  DType dtype = DType::float32;  ///< That of its values once they are decoded.
  std::string stored_as;         ///< A quantised type, such as "Q4_K".
  Dims shape;
  Role role = Role::weight;
  std::int64_t step = -1;
  std::int64_t rank = -1;
  std::int64_t attempt = 0;  ///< How often its rank had been restarted. Steps count anew each time.
  std::int64_t index = 0;    ///< Of its op in its process, from 1.
  std::string op;
  std::string module;
  std::string file;
  std::uint32_t line = 0;
  SourceLine inner;      ///< The line in a library that ran the op.
  std::string kernel;    ///< In backward, where `op` is the backward function, the op that it ran.
  std::uint64_t id = 0;  ///< Not 0 if other items can name it as an input.
  std::vector<std::uint64_t> inputs;                       ///< The ids of what its op read.
  static constexpr std::uint64_t unrecorded = UINT64_MAX;  ///< An input that is not in the source.
  std::uint64_t thread = 0;
  std::int64_t start = 0;  ///< Of its op, in nanoseconds.
  std::int64_t duration = 0;
  bool is_intermediate = false;  ///< An op's output that nobody named. Built-in rules pass it by.

  bool is_update = false;         ///< An optimizer's op wrote it.
  bool is_copy = false;           ///< It is an op's input, stored a second time.
  bool follows_in_order = false;  ///< Its inputs are not known, but are among the items before it.

  /// It lies in a subfolder below a model's own weights, so it may be of another copy of them.
  bool is_optional = false;

  /// Other tools' dumps keep less than a whole summary. A statistic that is not known is NaN, and
  /// `zero` is -1 if the signs were not counted.
  struct Known {
    bool dtype = true;
    bool shape = true;
    bool count = true;
    bool kinds = true;  ///< The counts of NaN, +Inf and -Inf. Otherwise `nan` is 1 for any of them.
    bool health = true;  ///< Whether it holds any of them at all.

    static Known nothing() { return {false, false, false, false, false}; }
  };
  Known known;
  std::optional<Summary> summary;  ///< If the source stores one.
  std::shared_ptr<const Values> values;
  Dims memory_strides;  ///< Those of `values` in a trace, to which a `Read` refers.
  std::shared_ptr<const Sketch> sketch;
  std::shared_ptr<const Call> call;
  double update_ratio = Summary::none;
  bool ratio_is_exact = false;
  std::string skipped;            ///< Why it has neither a summary nor values.
  bool is_unread_tensor = false;  ///< What was skipped is a tensor, and not text or another object.

  /// The stored summary, or one made from the values and then kept. It must not be skipped.
  const Summary& summarize();

  std::string_view type_name() const;
};

struct Trace;

class Source {
 public:
  virtual ~Source() = default;

  /// Visits the items in order. Returns what is missing from them, as sentences.
  virtual std::vector<std::string> for_each(const std::function<void(Item&)>& visit) const = 0;

  /// The number of items, or 0 if that is not known until they have been read.
  virtual std::size_t size() const { return 0; }

  /// Sources that give the same items when read in turn, and that no rule needs to see together: a
  /// trace's ranks, or runs of a checkpoint's tensors. Empty if it cannot be divided.
  virtual std::vector<std::unique_ptr<Source>> parts(std::size_t /*at_most*/) const { return {}; }

  /// Null unless the source is a trace.
  virtual std::shared_ptr<const Trace> trace() const { return nullptr; }
};

/// A source whose items are all known once its headers have been read.
std::unique_ptr<Source> source_of(std::vector<Item> items, std::vector<std::string> gaps = {});

std::unique_ptr<Source> source_of(std::shared_ptr<const Trace> trace);

}  // namespace tensorblame
