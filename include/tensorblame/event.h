// What an adapter tells the recorder about a runtime's ops.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "tensorblame/place.h"
#include "tensorblame/summary.h"

namespace tensorblame {

/// One output of one op in a process.
struct ValueId {
  std::uint64_t op = 0;  ///< From 1. 0 means that no recorded op wrote the value.
  std::uint32_t slot = 0;

  friend bool operator==(const ValueId&, const ValueId&) = default;
};

/// The places where a NaN or Inf does harm.
enum class Result : std::uint8_t {
  none,
  loss,
  gradient,
  parameter,
  statistic,
  host,      ///< The value left the tensor runtime, for Python or a host program.
  file,      ///< It was saved.
  choice,    ///< An index was picked by comparing with it.
  failure,   ///< An op that read it raised an error.
  absorbed,  ///< No result yet, but a 16- or 8-bit overflow spoils whatever follows.
  stall,     ///< A loss scaler skips every step, and no scale cures it.
  dump,      ///< It is in another tool's dump, where nothing more reads it.
};

/// How much went unseen, which decides whether a run can still be called clean.
enum class Missed : std::uint8_t {
  detail,  ///< Part of something that was otherwise checked, or that was left out on request.
  op,      ///< One op. The run is clean only if more ops were recorded than missed.
  work,    ///< What a device or a runtime was asked to compute. The run is never clean.
};

class Taint;
struct Link;
struct KeptBuffer;
struct Arrivals;
struct Shipment;

/// What is known of one allocation. The adapter keeps it for as long as the allocation lives, and
/// only the recorder touches its fields.
struct Buffer {
  ValueId writer;
  const Name* name = nullptr;
  Role role = Role::activation;
  Phase phase = Phase::forward;  ///< That of the last write.
  DType dtype = DType::uint8;    ///< That of the last write.
  bool seen = false;             ///< It has been written or scanned.
  bool blank = false;            ///< It was allocated, and no op has written it since.
  bool scratch = false;          ///< An op's own workspace, which may hold anything.
  std::shared_ptr<Taint> taint;  ///< Where its NaN and Inf came from. Null if it has none.
  std::shared_ptr<const Link>
      decided_by;          ///< The NaN that its finite values were chosen by, if any.
  ValueId queued_writer;   ///< On a GPU, the last op to write it, which may not be recorded yet.
  bool is_queued = false;  ///< On a GPU, its summary has been asked for.
  std::int32_t replica_of = -1;  ///< The lowest rank that is meant to hold the same values.
  std::shared_ptr<KeptBuffer> kept;
  std::shared_ptr<Arrivals> arrivals;  ///< What collectives have written, and no op has read yet.
  std::optional<Summary> whole;        ///< Of all of it, kept for weights, gradients, and on a GPU.
};

enum class Access : std::uint8_t {
  read,
  written,
  updated,    ///< Read and then written. The op lists it among its inputs and its outputs.
  allocated,  ///< Handed out with whatever the memory held, and so not worth reading.
};

/// A tensor or a constant that an op reads or writes.
struct Operand {
  Buffer* buffer = nullptr;  ///< Null for a constant.
  /// On a GPU, it owns `buffer`: the op is recorded after the allocation may have ended.
  std::shared_ptr<Buffer> owner;
  View view;
  const std::byte* base = nullptr;  ///< Where the buffer's memory starts.
  std::int64_t capacity = 0;        ///< Its size in bytes.
  double constant = 0;
  std::string_view argument;  ///< The parameter's name. It must outlive the op.
  Access access = Access::read;
  std::uint32_t quantised = 0;  ///< ggml's number for a block format. `view` is then its bytes.
  bool may_be_loss = false;     ///< One number that can be differentiated.

  // Set by the recorder.
  Summary summary;                ///< Of an output.
  bool lost = false;              ///< Its values are gone, as those of an updated input may be.
  std::vector<std::byte> backup;  ///< Where `view` points if they were kept.
};

/// How an op's outputs follow from its inputs. See `op_type`.
struct OpType;

/// What a runtime knows of an op that the recorder's own table may not.
enum class OpHint : std::uint8_t {
  none,
  elementwise,
  opaque,  ///< A region of many ops whose insides were not seen.
};

/// The one type for a name such as "aten::addmm". It lives as long as the process.
const OpType* op_type(std::string_view name, OpHint hint = OpHint::none);

bool is_opaque(const OpType& type);

/// Gives `Op::call` on demand, for the rare op that turns out to need it.
class Speller {
 public:
  virtual ~Speller() = default;
  virtual std::string spell() const = 0;
};

struct Op {
  const OpType* type = nullptr;
  Place place;
  std::span<Operand> inputs;
  std::span<Operand> outputs;
  std::uint64_t axes = 0;         ///< Bit i is set if the op works along axis i of its first input.
  std::int64_t start = 0;         ///< From `now()`.
  std::int64_t duration = 0;      ///< In nanoseconds.
  bool failed = false;            ///< It raised an error, and has no outputs.
  bool blind = false;             ///< It also read tensors that could not be observed.
  bool packed = false;            ///< Some operand is the bare values of a sparse or nested tensor.
  bool outside_autograd = false;  ///< In no module and with gradients off, as a manual update is.
  bool is_summarized = false;     ///< The outputs already have their summaries.
  Threads threads{.count = 1};
  std::string_view call;  ///< Its name and arguments, to replay it. See docs/trace-format.md.
  double epsilon = 0;     ///< How coarsely it rounds inside, if its operands do not tell.
  const Speller* speller = nullptr;

  // Set by the recorder.
  std::uint64_t index = 0;
  std::int64_t step = 0;
  std::shared_ptr<Shipment> shipment;  ///< The op begins it, or if it has an output, ends it.
  std::uint32_t route = 0;             ///< That output's.
};

/// Nanoseconds on a clock that never goes back.
std::int64_t now();

}  // namespace tensorblame
