// What became of a NaN or Inf, as a trace stores it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kernels/search.h"
#include "tensorblame/event.h"

namespace tensorblame {

enum class Cause : std::uint8_t {
  deliberate,  ///< A mask or placeholder that the program wrote on purpose.
  unwritten,   ///< Memory that no op had written.
  outside,     ///< Data that came in already bad.
  unseen,      ///< Something inside a region that was not observed.
  overflow,
  pole,     ///< A division by zero, or its like, such as log(0).
  invalid,  ///< 0/0, a domain error and the like.
  mishandled_mask,
};

/// One op that divides by zero gives both Inf and NaN, and that is one finding.
constexpr Cause family_of(Cause cause) { return std::min(cause, Cause::unseen); }

/// The part of one input from which a bad element was computed.
struct Reading {
  const Name* argument = nullptr;
  const Name* tensor = nullptr;
  DType dtype = DType::float64;
  bool constant = false;
  Dims index;  ///< -1 on each axis that is read whole.
  Summary values;
};

/// What an op is known by: in backward the backward function, and otherwise its own name.
inline const Name* known_as(const Name* op, const Place& place) {
  return place.phase == Phase::backward && place.node != nullptr ? place.node : op;
}

/// Names one tensor of one collective or message, alike on the ranks at both of its ends.
struct Transfer {
  static constexpr std::int64_t anyone = -1;

  std::uint64_t group = 0;     ///< A hash of the process group's name.
  std::uint64_t lane = 0;      ///< 0 for collectives, and a message's tag plus 1.
  std::uint64_t sequence = 0;  ///< How many came before it in the group, or between the two ranks.
  std::uint32_t slot = 0;
  std::int64_t from = anyone;  ///< Ranks within the group.
  std::int64_t to = anyone;
  bool reduces = false;
};

/// The op of a birth that was not seen because its step was not recorded.
inline constexpr std::string_view skipped_step = "skipped step";

/// One op on the way from a birth to a result.
struct Hop {
  const Name* op = nullptr;
  Place place;
  std::int64_t step = 0;
  std::uint64_t op_index = 0;
  std::int64_t ops_omitted_before = 0;
  DType dtype = DType::float32;
  Dims shape;
  Kind kind = kind_nan;
  std::int64_t bad = 0;              ///< How many elements of that kind the output holds.
  Dims index;                        ///< The first of them that came this way.
  std::vector<Reading> readings;     ///< At a birth, and where an Inf turns into NaN.
  std::optional<Transfer> transfer;  ///< At a birth that is only an arrival from another rank.
  std::int64_t rank = -1;            ///< Not stored. It is set on a path that crosses ranks.
};

inline bool is_exchange(const Hop& hop) { return text_of(hop.op).starts_with("c10d::"); }

struct Harm {
  Result result = Result::none;
  Kind kind = kind_nan;
  const Name* tensor = nullptr;
  const Name* by = nullptr;  ///< The op or optimizer that took the value.
  Place place;
  std::int64_t step = 0;
};

enum class Outcome : std::uint8_t {
  harmless,
  fault,
  consequence,  ///< It follows from another fault, or its line asks to be ignored. It is not shown.
  sent,         ///< It went to another process. See `Handoff`.
  fault_if_traced,  ///< Outside data that left untouched: a fault if another process computed it.
  fault_if_failed,  ///< The program tested it just before it ended: a fault if it ended in failure.
};

/// All the births of one cause at one op and line.
struct Finding {
  std::uint32_t id = 0;  ///< A later record with the same id replaces this one.
  Outcome outcome = Outcome::harmless;
  Cause cause = Cause::deliberate;
  std::vector<Hop> path;  ///< Never empty. The birth comes first.
  std::optional<Hop> mask;
  Harm harm;
  const Name* absorbed_by = nullptr;
  std::int64_t times = 0;
  std::int64_t last_step = 0;
  std::int64_t time = 0;          ///< Of the birth, in nanoseconds since 1970.
  std::uint64_t fingerprint = 0;  ///< Of outside data, to match with a `Handoff`.
  std::string site_text;
  std::string detail_text;

  const Hop& birth() const { return path.front(); }
};

inline bool asks_to_be_ignored(std::string_view source_line) {
  return source_line.find("tensorblame: ignore") != std::string_view::npos;
}

/// A tensor with NaN or Inf that was handed to another process.
struct Handoff {
  std::uint64_t fingerprint = 0;
  std::uint32_t finding = 0;
  std::int64_t time = 0;
  std::optional<Transfer> transfer;
  std::int64_t last_to = Transfer::anyone;  ///< Ranks from `transfer->to` to this got a part each.
  Kind kind = kind_nan;
  bool is_expected = false;  ///< It is no fault for it to be printed or saved.
  bool is_standing = false;  ///< It stands for all the later ones of its finding, which are many.
};

/// This process's place in a process group.
struct Membership {
  std::uint64_t group = 0;
  std::int64_t rank = 0;
  std::int64_t size = 0;
};

/// Something that ran and was not observed.
struct Gap {
  std::uint32_t id = 0;  ///< A later record with the same id replaces this one.
  const Name* what = nullptr;
  const Site* site = nullptr;  ///< Where it first happened.
  std::int64_t times = 0;
  Missed missed = Missed::detail;
};

}  // namespace tensorblame
