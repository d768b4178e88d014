// The process's recorder, as adapters see it. Every function may be called from any thread.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <string_view>

#include "tensorblame/event.h"
#include "tensorblame/exchange.h"
#include "tensorblame/rule.h"
#include "tensorblame/tensor.h"

namespace tensorblame {

/// The language runtime in which the program is written.
class Host {
 public:
  /// What the innermost frames of the calling thread are doing.
  enum class Caller : std::uint8_t {
    program,
    backward_engine,  ///< They wait for the autograd engine.
    backward_code,    ///< The engine has called them, as a custom backward or a hook.
    compiler,         ///< They trace or compile the program, on tensors that hold nothing.
    recomputation,    ///< They repeat a forward pass whose activations were not kept.
  };
  struct Position {
    Place place;
    Caller caller = Caller::program;
    bool has_frames = false;
  };

  enum class Query : std::uint8_t {
    op,
    op_in_backward,
    function_call,  ///< Where the custom autograd Function that is running was applied.
  };

  virtual ~Host() = default;
  virtual Position locate(Query query) = 0;

  /// Ends the program with status 1 as soon as that can be done in good order.
  virtual void stop() = 0;

  /// Opens the runtime's own debugger at `site`, and returns when the user goes on.
  using Tensors = std::vector<std::pair<std::string, Tensor>>;
  virtual void pause(const Site* site, const Tensors& offending) = 0;
};

namespace recorder {

namespace detail {
extern std::atomic<bool> active;
extern std::atomic<bool> open;
extern std::atomic<bool> keeps_values;
}  // namespace detail

/// Whether there is a recording, even if it skips this step.
inline bool is_open() { return detail::open.load(std::memory_order_relaxed); }

/// Whether ops are being recorded.
inline bool active() { return detail::active.load(std::memory_order_relaxed); }

/// Whether some recording wants `Op::call`.
inline bool keeps_values() { return detail::keeps_values.load(std::memory_order_relaxed); }

/// What is kept of each tensor.
enum class Level : std::uint8_t { stats, sketch, values };
/// Throws at any other name.
Level level_named(std::string_view name);

/// Which tensors keep more than statistics. Each part that is given must match.
struct Keep {
  std::vector<std::string> names;  ///< Globs or /regular expressions/, of which one must match.
  std::string op;
  std::string steps;  ///< Such as "0,5-8".
};

struct Settings {
  std::filesystem::path trace;  ///< An existing trace, which this process joins.
  bool stop_at_fault = false;
  bool break_at_fault = false;
  std::vector<std::string> rules;  ///< A hit of one of these counts as a fault does.
  std::uint64_t budget = std::uint64_t{256} << 20;  ///< Bytes for each process, without values.
  std::uint64_t last = 0;  ///< If not 0, only this many of the newest ops are kept.
  std::int64_t every = 1;  ///< Only steps that are multiples of it are recorded.
  std::string steps;       ///< Such as "0,5-8". If given, only those are recorded.
  Level level = Level::stats;
  Keep keep;
};

/// Several traces may be recorded at once.
void start(const Settings& settings);
void finish(const std::filesystem::path& trace);
void finish_all();

/// Returns once all that has been recorded so far is on the disk.
void flush();

/// `callback` is called whenever a recording is about to finish.
void before_finishing(void (*callback)());

/// Whether any recording has rules.
bool is_watching();

/// Starts recording until exit if `tensorblame run` started this process, and says whether it did.
bool start_from_environment();

void set_host(Host* host);
Host* host();

/// Call before an op that has an input with `Access::updated`, or that is opaque.
void prepare(Op& op);

/// Call after every op. It summarises the outputs, follows NaN and Inf, and writes the trace. For
/// an op that writes only to a GPU, it just starts on that, and the rest is done during later
/// calls.
void record(Op& op);
/// Between these two, no output of a recorded op is freed or overwritten, so that those on a GPU
/// can share kernels.
void begin_batch();
void end_batch() noexcept;
/// Waits for the GPUs, and records all the ops that are queued.
void drain();
/// Whether a view on a GPU can be read now: not with no driver, nor while its stream is captured
/// into a graph. If not, it returns what to note as unobserved.
const Name* device_obstacle(const View& view);
inline constexpr std::string_view captured_ops = "ops that are captured into a CUDA graph";

/// Records a tensor under a name of its own, and checks the rules on it. `op` made it, if known.
/// With a summary, the view may have no data.
void observe(const Name* name, Role role, const View& tensor, const Place& place,
             const Summary* summary = nullptr, const Name* op = nullptr,
             std::int64_t replica_of = -1);

/// Keeps the values of a weight now, for the ops that will list it as lost.
void keep_weight(const Operand& weight);
/// Says that the outputs of modules are given to `observe`.
void expect_named_outputs();

/// Stores a hit that some other watcher made.
void note_hit(const Hit& hit);

/// `whole` takes over what is known of `part`, which lies `offset` bytes into it.
void absorb(Buffer& whole, const Buffer& part, std::int64_t offset);

/// Reports that a tensor has become a result.
void reach(const Place& place, const Operand& tensor, Result result, const Name* by = nullptr);

/// Reports that a tensor is going to another process.
void send(const Operand& tensor);

/// Call just before a collective or message starts. The op's inputs are what it sends, and its
/// outputs what it will receive. Call it in skipped steps too, so that all ranks count alike.
void begin_exchange(Op& op, Exchange exchange);

/// Says who sent the oldest message that was received from any source.
void name_source(std::int64_t rank_in_group);

void set_rank(std::int64_t rank);
void declare_replica(Buffer& buffer, std::int32_t lowest_rank);

/// A null name keeps the one that the buffer has.
void label(Buffer& buffer, Role role, const Name* name);

/// `what` completes "not observed: ".
void note_unobserved(const Name* what, const Site* site, Missed missed = Missed::detail);

/// Says that the program counts steps, even if it does not live to complete one.
void expect_steps();

/// `live_bytes` is the size of all the tensors that exist, or -1.
void complete_step(std::int64_t live_bytes = -1);

void expect_scaled_gradients();

/// Whether backward or an optimizer has written NaN or Inf since this was last asked.
bool take_bad_update();

/// The index of the latest op.
std::uint64_t latest_op();

/// A copy of a buffer's fields, which an adapter may read.
Buffer snapshot(const Buffer& buffer);

}  // namespace recorder
}  // namespace tensorblame
