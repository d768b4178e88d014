// What a source lacks of the run or the file that it stands for.
#pragma once

#include <set>

#include "source/source.h"

namespace tensorblame {

struct Losses {
  /// Why the program did not get to its end, such as "exited with status 1". Empty if it did.
  std::string interruption;
  bool is_running = false;
  /// A process or a device was not read, or records are damaged.
  bool has_unrecorded_work = false;
  std::uint64_t ops_dropped = 0;         ///< To keep within the budget, or by `--last`.
  std::set<std::string> skipped;         ///< The names of all that a reader passed over.
  std::set<std::string> unread_tensors;  ///< Those of them that are known to be tensors.

  bool is_cut_short() const { return !interruption.empty(); }
};

/// All but the names, which show only as the source is read.
Losses losses_of(const Source& source);

}  // namespace tensorblame
