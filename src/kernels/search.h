// Finds where the NaN and Inf elements of a tensor are.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "tensorblame/summary.h"

namespace tensorblame {

/// The ways of not being finite, as bits of a `Kinds` set.
enum Kind : std::uint8_t {
  kind_nan = 1,
  kind_pos_inf = 2,
  kind_neg_inf = 4,
  kind_unknown = 7,  ///< One of the three, from a dump that does not say which.
};
using Kinds = unsigned;

inline constexpr Kinds any_inf = kind_pos_inf | kind_neg_inf;
inline constexpr Kinds any_kind = kind_nan | any_inf;
inline constexpr std::array all_kinds{kind_nan, kind_pos_inf, kind_neg_inf};

/// "NaN", "+Inf" or "-Inf".
std::string_view name(Kind kind);
std::int64_t count_of(const Summary& summary, Kind kind);
Kinds kinds_in(const Summary& summary);
Kinds kinds_in(const View& view, Threads threads = {.count = 1});

struct BadElement {
  std::int64_t position;  ///< Row-major.
  const std::byte* address;
  Kind kind;
};

/// Calls `visit(element, context)` on the elements of those kinds, in row-major order, until it
/// returns false. Clean stretches are passed over at the speed of memory.
void for_each_bad(const View& view, Kinds kinds, bool (*visit)(const BadElement&, void*),
                  void* context);

template <class Visit>
void for_each_bad(const View& view, Kinds kinds, Visit visit) {
  const auto call = [](const BadElement& element, void* context) -> bool {
    return (*static_cast<Visit*>(context))(element);
  };
  for_each_bad(view, kinds, call, &visit);
}

/// The position of the first element of those kinds, or -1. The caller may know that none comes
/// before `from`.
std::int64_t find_first(const View& view, Kinds kinds, std::int64_t from = 0);

}  // namespace tensorblame
