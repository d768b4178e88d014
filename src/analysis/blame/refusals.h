// Decides whether an op that raised an error did so because of a NaN or Inf that it never read.
//
// Such a value often kills a program by proxy. Cast to an integer, it becomes an index that is out
// of range. In a factorisation, it becomes a status code that a later check refuses. By then the
// tensor holds only integers, so the latest such conversion is remembered here.
#pragma once

#include <optional>

#include "analysis/blame/lineage.h"

namespace tensorblame {

class Refusals {
 public:
  struct Culprit {
    Lineage lineage;
    Kind kind = kind_nan;
    const Name* converted_by = nullptr;
    std::uint64_t op_index = 0;
    bool is_status = false;
  };

  /// Call for each op that reads a NaN or Inf, before its outputs are written.
  void note_conversion(const Op& op);

  /// The value behind one of the op's integer inputs, if that input shows the marks of it.
  std::optional<Culprit> culprit_among_inputs(const Op& op) const;

 private:
  std::optional<Culprit> latest_;
};

}  // namespace tensorblame
