// The process's recorder, as adapters see it. Every function may be called from any thread.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <string_view>

#include "tensorblame/event.h"

namespace tensorblame {

/// The language runtime in which the program is written.
class Host {
 public:
  /// What the innermost frames of the calling thread are doing.
  enum class Caller : std::uint8_t {
    program,
    backward_engine,  ///< They wait for the autograd engine.
    backward_code,    ///< The engine has called them, as a custom backward or a hook.
    recomputation,    ///< They repeat a forward pass whose activations were not kept.
  };
  struct Position {
    Place place;
    Caller caller = Caller::program;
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
};

namespace recorder {

namespace detail {
extern std::atomic<bool> active;
}

/// Whether anything is being recorded.
inline bool active() { return detail::active.load(std::memory_order_relaxed); }

struct Settings {
  std::filesystem::path trace;  ///< An existing trace, which this process joins.
  bool stop_at_fault = false;
  std::uint64_t budget = std::uint64_t{256} << 20;  ///< Bytes of ops to keep, per process.
};

/// Several traces may be recorded at once.
void start(const Settings& settings);
void finish(const std::filesystem::path& trace);
void finish_all();

/// Starts recording until exit if `tensorblame run` started this process, and says whether it did.
bool start_from_environment();

void set_host(Host* host);
Host* host();

/// Call before an op that has an input with `Access::updated`, or that is opaque.
void prepare(Op& op);

/// Call after every op. It summarises the outputs, follows NaN and Inf, and writes the trace.
void record(Op& op);

/// Reports that a tensor has become a result.
void reach(const Place& place, const Operand& tensor, Result result, const Name* by = nullptr);

/// Reports that a tensor is going to another process.
void send(const Operand& tensor);

/// A null name keeps the one that the buffer has.
void label(Buffer& buffer, Role role, const Name* name);

/// `what` completes "not observed: ".
void note_unobserved(const Name* what, const Site* site);

/// Says that the program counts steps, even if it does not live to complete one.
void expect_steps();
void complete_step();

void expect_scaled_gradients();

/// Whether backward or an optimizer has written NaN or Inf since this was last asked.
bool take_bad_update();

/// The index of the latest op.
std::uint64_t latest_op();

/// A copy of a buffer's fields, which an adapter may read.
Buffer snapshot(const Buffer& buffer);

}  // namespace recorder
}  // namespace tensorblame
