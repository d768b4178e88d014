// The records of a trace, and the order of their fields. docs/trace-format.md is the specification.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "source/finding.h"
#include "tensorblame/rule.h"

namespace tensorblame {

inline constexpr std::uint32_t trace_version = 1;

enum class RecordType : std::uint8_t {
  padding = 1,
  start,
  progress,
  end,
  name,
  site,
  op,
  finding,
  handoff,
  gap,
  tensor,
  hit,
  rule,
  kept,
  call,
  membership,
  evidence,
  tally,
};

/// The first record of a stream.
struct Start {
  bool launcher = false;  ///< The stream of `tensorblame run` itself, which has no ops.
  std::int64_t pid = 0;
  std::int64_t rank = -1;
  std::int64_t time = 0;  ///< Nanoseconds since 1970. Op times count from here.
  std::uint64_t ops_before = 0;
  std::string directory;
  std::vector<std::string> command;  ///< A digest. Older releases stored its words.
  std::string host;
  std::string job;           ///< The same on all nodes of one launch.
  std::int64_t restart = 0;  ///< As its launcher counts them.
  bool is_fork = false;      ///< Such a process usually ends without closing its stream.
  std::uint64_t last = 0;    ///< If not 0, only this many of the newest ops are wanted.
};

/// The latest one holds.
struct Progress {
  bool has_steps = false;
  bool names_module_outputs = false;  ///< They are recorded as tensors, and need not be inferred.
  std::uint64_t ops_dropped = 0;
  std::int64_t rank = -1;  ///< As the framework gave it, which overrides the environment's.
};

/// In the first block of an op segment, so that a long run adds nothing to the journal.
struct Tally {
  std::uint64_t ops_dropped = 0;
};

struct End {
  std::int64_t exit_status = 0;
  std::int64_t signal = 0;
};

struct StoredOutput {
  DType dtype = DType::float32;
  Dims shape;
  ValueId replaces;  ///< The buffer's previous version, if part of it lives on.
  Summary summary;   ///< With a count of 0 if the output was not read.
};

struct StoredOp {
  std::uint64_t index = 0;
  const Name* name = nullptr;
  Place place;
  std::int64_t step = 0;
  std::uint32_t thread = 0;
  std::int64_t start = 0;
  std::int64_t duration = 0;
  bool failed = false;
  std::vector<ValueId> inputs;
  std::vector<StoredOutput> outputs;
};

/// A tensor that has a name of its own: a parameter, a gradient, or one that the program recorded.
struct StoredTensor {
  std::uint64_t index = 0;  ///< It is counted among the ops.
  const Name* name = nullptr;
  const Name* op = nullptr;  ///< The op or module whose output it is, if any.
  Role role = Role::activation;
  Place place;
  std::int64_t step = 0;
  StoredOutput value;
  double update_ratio = Summary::none;
  bool ratio_is_exact = false;
  std::int64_t replica_of =
      -1;  ///< The lowest of the ranks that are meant to hold the same values.
};

/// Bytes in a stream's file of values.
struct Blob {
  std::uint64_t position = 0;
  std::uint64_t size = 0;
  std::uint64_t checksum = 0;
};

/// More of an op's operand, or of a named tensor, than its summary.
struct KeptTensor {
  std::uint64_t index = 0;
  bool is_input = false;
  std::uint32_t slot = 0;
  const Name* name = nullptr;
  Role role = Role::activation;
  StoredOutput value;           ///< Only an input with a sketch has its summary here.
  std::uint32_t quantised = 0;  ///< ggml's number for the blob's block format, or 0.
  std::int64_t offset = 0;      ///< With `strides`, where it lay in its buffer, in bytes.
  Dims strides;
  std::optional<Blob> blob;
  Dims blob_strides;
  std::string sketch;
};

struct StoredCall {
  std::uint64_t index = 0;
  std::string text;
  double epsilon = 0;
};

/// A tensor whose largest magnitude had been growing.
struct Trend {
  struct Point {
    std::int64_t step = 0;
    double peak = 0;
  };

  const Name* name = nullptr;  ///< Null for the output of an op.
  const Name* op = nullptr;
  Place place;
  Role role = Role::activation;
  std::vector<Point> points;  ///< From the last step before it grew. There are at least two.
};

/// What is kept of a harmful birth beside its finding.
struct Evidence {
  std::uint64_t op_index = 0;
  std::uint32_t first_line = 0;
  std::vector<std::string> context;  ///< The lines around the faulty one, from `first_line`.
  std::vector<Trend> run_up;
  std::string call;                ///< As `Op::call`. Empty if the inputs were not kept.
  std::vector<KeptTensor> inputs;  ///< Dense. One that had been overwritten has no blob.
  bool is_narrowed = false;        ///< They are only what the first bad element was computed from.
};

/// How one rule has fared. A later record with the same id replaces this one.
struct RuleStatus {
  RuleId id = 0;
  std::string text;
  std::uint64_t matches = 0;
  std::uint64_t checks = 0;  ///< The matches on which it came out true or false.
  std::uint64_t hits = 0;

  void add(const RuleStatus& other) {
    matches += other.matches;
    checks += other.checks;
    hits += other.hits;
  }
};

/// Whether a hit makes the exit status 1.
inline bool is_finding(const Hit& hit) {
  return hit.error == 0 && (hit.rule_id != 0 || hit.severity >= Severity::error);
}

template <class T>
inline constexpr RecordType record_type = RecordType::padding;
template <>
inline constexpr RecordType record_type<Start> = RecordType::start;
template <>
inline constexpr RecordType record_type<Progress> = RecordType::progress;
template <>
inline constexpr RecordType record_type<End> = RecordType::end;
template <>
inline constexpr RecordType record_type<Name> = RecordType::name;
template <>
inline constexpr RecordType record_type<Site> = RecordType::site;
template <>
inline constexpr RecordType record_type<StoredOp> = RecordType::op;
template <>
inline constexpr RecordType record_type<Finding> = RecordType::finding;
template <>
inline constexpr RecordType record_type<Handoff> = RecordType::handoff;
template <>
inline constexpr RecordType record_type<Gap> = RecordType::gap;
template <>
inline constexpr RecordType record_type<StoredTensor> = RecordType::tensor;
template <>
inline constexpr RecordType record_type<Hit> = RecordType::hit;
template <>
inline constexpr RecordType record_type<RuleStatus> = RecordType::rule;
template <>
inline constexpr RecordType record_type<KeptTensor> = RecordType::kept;
template <>
inline constexpr RecordType record_type<StoredCall> = RecordType::call;
template <>
inline constexpr RecordType record_type<Membership> = RecordType::membership;
template <>
inline constexpr RecordType record_type<Evidence> = RecordType::evidence;
template <>
inline constexpr RecordType record_type<Tally> = RecordType::tally;

// One list of fields serves both `Encoder` and `Decoder`, so they cannot disagree. Those given to
// `optional_tail` end a record, and keep their defaults where it stops short of them.

template <class T, class Record>
concept Is = std::is_same_v<std::remove_const_t<T>, Record>;

void fields(auto& io, Is<Start> auto& x) {
  io(x.launcher, x.pid, x.rank, x.time, x.ops_before, x.directory, x.command);
  io.optional_tail(x.host, x.job, x.restart, x.is_fork, x.last);
}
void fields(auto& io, Is<Progress> auto& x) {
  io(x.has_steps, x.names_module_outputs, x.ops_dropped);
  io.optional_tail(x.rank);
}
void fields(auto& io, Is<Tally> auto& x) { io(x.ops_dropped); }
void fields(auto& io, Is<End> auto& x) { io(x.exit_status, x.signal); }
void fields(auto& io, Is<Name> auto& x) { io(x.id, x.text); }
void fields(auto& io, Is<Site> auto& x) { io(x.id, x.file, x.function, x.line); }
void fields(auto& io, Is<Place> auto& x) { io(x.site, x.detail, x.module, x.node, x.phase); }
void fields(auto& io, Is<ValueId> auto& x) { io(x.op, x.slot); }

/// `narrow` stores the statistics as float32, which holds all values of the smaller float types.
void summary_fields(auto& io, Is<Summary> auto& x, DType dtype) {
  io(x.count, x.nan, x.pos_inf, x.neg_inf, x.zero, x.negative, x.first_bad);
  if (is_float(dtype) && dtype != DType::float64) {
    io.narrow(x.min, x.max, x.abs_min, x.mean, x.abs_mean, x.std);
  } else {
    io(x.min, x.max, x.abs_min, x.mean, x.abs_mean, x.std);
  }
}

void fields(auto& io, Is<StoredOutput> auto& x) {
  io(x.dtype, x.shape, x.replaces);
  summary_fields(io, x.summary, x.dtype);
}
void fields(auto& io, Is<StoredOp> auto& x) {
  io(x.index, x.name, x.place, x.step, x.thread, x.start, x.duration, x.failed, x.inputs,
     x.outputs);
}
void fields(auto& io, Is<Reading> auto& x) {
  io(x.argument, x.tensor, x.dtype, x.constant, x.index);
  summary_fields(io, x.values, x.dtype);
}
void fields(auto& io, Is<Hop> auto& x) {
  io(x.op, x.place, x.step, x.op_index, x.ops_omitted_before, x.dtype, x.shape, x.kind, x.bad,
     x.index, x.readings);
}
void fields(auto& io, Is<Harm> auto& x) { io(x.result, x.kind, x.tensor, x.by, x.place, x.step); }
void fields(auto& io, Is<Transfer> auto& x) {
  io(x.group, x.lane, x.sequence, x.slot, x.from, x.to, x.reduces);
}
void fields(auto& io, Is<Finding> auto& x) {
  io(x.id, x.outcome, x.cause, x.path, x.mask, x.harm, x.absorbed_by, x.times, x.last_step, x.time,
     x.fingerprint, x.site_text, x.detail_text);
  if (!x.path.empty()) io.optional_tail((x.mask ? *x.mask : x.path.front()).transfer);
}
void fields(auto& io, Is<Handoff> auto& x) {
  io(x.fingerprint, x.finding, x.time);
  io.optional_tail(x.transfer, x.last_to, x.kind, x.is_expected, x.is_standing);
}
void fields(auto& io, Is<Membership> auto& x) { io(x.group, x.rank, x.size); }
void fields(auto& io, Is<Gap> auto& x) {
  io(x.id, x.what, x.site, x.times);
  io.optional_tail(x.missed);
}
void fields(auto& io, Is<StoredTensor> auto& x) {
  io(x.index, x.name, x.op, x.role, x.place, x.step, x.value, x.update_ratio, x.ratio_is_exact);
  io.optional_tail(x.replica_of);
}
void fields(auto& io, Is<Blob> auto& x) { io(x.position, x.size, x.checksum); }
void fields(auto& io, Is<KeptTensor> auto& x) {
  io(x.index, x.is_input, x.slot, x.name, x.role, x.value, x.quantised, x.offset, x.strides, x.blob,
     x.blob_strides, x.sketch);
}
void fields(auto& io, Is<StoredCall> auto& x) { io(x.index, x.text, x.epsilon); }
void fields(auto& io, Is<Trend::Point> auto& x) { io(x.step, x.peak); }
void fields(auto& io, Is<Trend> auto& x) { io(x.name, x.op, x.place, x.role, x.points); }
void fields(auto& io, Is<Evidence> auto& x) {
  io(x.op_index, x.first_line, x.context, x.run_up, x.call, x.inputs, x.is_narrowed);
}
void fields(auto& io, Is<std::pair<std::string, std::string>> auto& x) { io(x.first, x.second); }
void fields(auto& io, Is<Measurement> auto& x) { io(x.statistic, x.value); }
void fields(auto& io, Is<Hit> auto& x) {
  io(x.rule, x.rule_id, x.severity, x.tensor, x.op, x.file, x.line, x.step, x.time, x.actual,
     x.message, x.error);
}
void fields(auto& io, Is<RuleStatus> auto& x) { io(x.id, x.text, x.matches, x.checks, x.hits); }

// The highest value of each stored enum, so that the decoder can refuse the rest.
constexpr DType highest(DType /*tag*/) { return static_cast<DType>(dtype_count - 1); }
constexpr Phase highest(Phase /*tag*/) { return Phase::input; }
constexpr Role highest(Role /*tag*/) { return Role::statistic; }
constexpr Severity highest(Severity /*tag*/) { return Severity::critical; }
constexpr Kind highest(Kind /*tag*/) { return kind_neg_inf; }
constexpr Result highest(Result /*tag*/) { return Result::stall; }
constexpr Cause highest(Cause /*tag*/) { return Cause::mishandled_mask; }
constexpr Missed highest(Missed /*tag*/) { return Missed::work; }
constexpr Outcome highest(Outcome /*tag*/) { return Outcome::fault_if_failed; }

}  // namespace tensorblame
