#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <source_location>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorblame/rule.h"
#include "tensorblame/tensor.h"

namespace tensorblame {

/// A line of the calling program. The text need only last for the call.
struct Location {
  std::string_view file;
  std::uint32_t line = 0;
  std::string_view function;

  Location(std::string_view file, std::uint32_t line, std::string_view function = {})
      : file(file), line(line), function(function) {}
  Location(const std::source_location& here)  // NOLINT(google-explicit-constructor)
      : Location(here.file_name(), here.line(), here.function_name()) {}
};

/// An op's input or output. The name is optional.
struct Named {
  std::string name;
  View view;

  Named(std::string name, View view) : name(std::move(name)), view(std::move(view)) {}
  template <std::convertible_to<View> Values>
  Named(const Values& values) : view(values) {}  // NOLINT(google-explicit-constructor)
};

/// An op that ran.
struct OpTrace {
  struct Operand {
    std::string name;
    DType dtype;
    Dims shape;
  };
  std::string name;
  std::string scope;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  std::string file;
  std::uint32_t line = 0;
  std::int64_t step = 0;
  std::int64_t duration = 0;  ///< In nanoseconds.
  std::string failure;        ///< Empty if it succeeded.
};

/// What `Action::raise` throws.
class Breakpoint : public Error {
 public:
  explicit Breakpoint(const Hit& hit) : Error(hit.str()), hit_(std::make_shared<Hit>(hit)) {}
  const Hit& hit() const { return *hit_; }

 private:
  std::shared_ptr<const Hit> hit_;
};

/// Every breakpoint sets the flag. Beyond that it may throw, or stop in an attached gdb or lldb.
enum class Action : std::uint8_t { flag, raise, trap };

class OpScope;
class NameScope;

/// Checks tensors and ops as a program hands them over. Any thread may call it at any time.
///
/// Under `tensorblame run` it also records them, so that `why` and `check` work on the trace.
class Debugger {
 public:
  struct Options {
    bool enabled = true;
    bool keep_values = false;  ///< Keep a copy of each named tensor's latest values.
    bool builtin_rules = true;
    std::size_t max_issues = 1000;
    std::size_t max_traces = 10000;
  };

  Debugger() : Debugger(Options{}) {}
  explicit Debugger(Options options);
  ~Debugger();
  Debugger(const Debugger&) = delete;
  Debugger& operator=(const Debugger&) = delete;

  bool enabled() const { return enabled_.load(std::memory_order_relaxed); }
  void enable(bool on = true) { enabled_ = on; }

  /// Summarises a tensor and checks the rules on it. The summary is empty while disabled.
  Summary record(std::string_view name, const View& tensor, Role role = Role::activation,
                 Location where = std::source_location::current()) {
    return enabled() ? record_now(name, tensor, role, where) : Summary{};
  }

  /// The same for a `Tensor`, which may be sparse.
  Summary record(std::string_view name, const Tensor& tensor, Role role = Role::activation,
                 Location where = std::source_location::current());

  /// The same for a dense tensor. While disabled it does not even build the view.
  template <class T>
  Summary record(std::string_view name, const T* data, std::initializer_list<std::int64_t> shape,
                 Role role = Role::activation,
                 std::source_location where = std::source_location::current()) {
    return enabled() ? record_now(name, View(data, shape), role, where) : Summary{};
  }

  /// An issue at error level unless the tensor has this dtype and shape. -1 matches any extent.
  void expect(std::string_view name, const View& tensor, DType dtype, const Dims& shape,
              Location where = std::source_location::current());

  /// By the full name, scopes included.
  struct Recorded {
    DType dtype;
    Dims shape;
    Summary summary;
  };
  std::optional<Recorded> find(std::string_view name) const;
  std::optional<Summary> summary(std::string_view name) const {
    const auto recorded = find(name);
    return recorded ? std::optional(recorded->summary) : std::nullopt;
  }
  std::optional<Tensor> tensor(std::string_view name) const;

  /// Call just before the op runs, and give the result its outputs just after.
  [[nodiscard]] OpScope op(std::string_view name, std::span<const Named> inputs,
                           Location where = std::source_location::current());
  [[nodiscard]] OpScope op(std::string_view name, std::initializer_list<Named> inputs,
                           Location where = std::source_location::current());

  /// While the result lives, this thread's names start with "NAME.". Scopes nest.
  [[nodiscard]] NameScope scope(std::string_view name);

  void next_step();
  std::int64_t step() const;

  RuleId watch(Rule rule);
  RuleId watch(std::string_view rule) { return watch(Rule::parse(rule)); }
  bool unwatch(RuleId rule);
  std::uint64_t hit_count(RuleId rule) const;

  /// The text of each rule whose pattern has matched no tensor.
  std::vector<std::string> unmatched_rules() const;

  /// The hits of built-in and watched rules, oldest first.
  std::vector<Hit> issues() const;
  std::vector<OpTrace> traces() const;  ///< The latest ones.
  std::uint64_t dropped_issues() const;
  std::uint64_t dropped_traces() const;
  void clear_issues();
  void clear_traces();

  /// Forgets the names, and frees the values kept for them.
  void clear_tensors();

  /// A summary for people.
  std::string report() const;

  /// Breaks at each hit of at least this severity, or of this rule. A callback runs on the thread
  /// that made the hit, and may call the debugger.
  using Callback = std::function<void(const Hit&)>;
  using Trigger = std::variant<Severity, RuleId>;
  void break_on(Trigger trigger, Action action = Action::flag);
  void break_on(Trigger trigger, Callback callback);
  void clear_breakpoints();

  /// The flag: the first hit that reached a breakpoint since it was cleared.
  std::optional<Hit> triggered() const;
  void clear_triggered();

 private:
  friend class OpScope;
  struct State;

  Summary record_now(std::string_view name, const View& tensor, Role role, const Location& where,
                     const Tensor* sparse = nullptr);

  std::atomic<bool> enabled_;
  std::unique_ptr<State> state_;
};

/// An op in progress. If it ends by an exception, the op has failed.
class OpScope {
 public:
  OpScope() noexcept;
  OpScope(OpScope&& other) noexcept;
  OpScope& operator=(OpScope&&) = delete;
  ~OpScope();

  /// Ends the op, and checks what it wrote. An input that it changed in place is an output too.
  void outputs(std::span<const Named> tensors) {
    if (pending_ != nullptr) finish(tensors, {}, true);
  }
  void outputs(std::initializer_list<Named> tensors) { outputs({tensors.begin(), tensors.size()}); }

  /// Ends the op as failed.
  void fail(std::string_view reason) {
    if (pending_ != nullptr) finish({}, reason.empty() ? "it failed" : reason, true);
  }

 private:
  friend class Debugger;
  struct Pending;

  OpScope(Debugger& debugger, std::string_view name, std::span<const Named> inputs,
          const Location& where);
  void finish(std::span<const Named> tensors, std::string_view failure, bool may_throw);

  std::unique_ptr<Pending> pending_;
};

class NameScope {
 public:
  NameScope(NameScope&& other) noexcept : id_(std::exchange(other.id_, 0)) {}
  NameScope& operator=(NameScope&&) = delete;
  ~NameScope() {
    if (id_ != 0) leave();
  }

 private:
  friend class Debugger;
  NameScope() = default;
  NameScope(const Debugger& debugger, std::string_view name);
  void leave() const;

  std::uint64_t id_ = 0;
};

inline OpScope Debugger::op(std::string_view name, std::span<const Named> inputs, Location where) {
  return enabled() ? OpScope(*this, name, inputs, where) : OpScope();
}

inline OpScope Debugger::op(std::string_view name, std::initializer_list<Named> inputs,
                            Location where) {
  return op(name, std::span(inputs.begin(), inputs.size()), where);
}

inline NameScope Debugger::scope(std::string_view name) {
  return enabled() ? NameScope(*this, name) : NameScope();
}

/// The process's own debugger. It is enabled only under `tensorblame run`, so calls to it can stay
/// in a release build.
Debugger& debugger();

}  // namespace tensorblame
