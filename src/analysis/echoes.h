// Spots the hits that only repeat an earlier one. A trace shows an op's result once more for its
// module, and again for each enclosing module that returns it.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "source/source.h"

namespace tensorblame {

class Echoes {
 public:
  /// Whether the rule has just held for the same values, inside the module that this item names.
  /// Each hit must be asked about, in order. The item must have its summary.
  bool is_echo(std::string_view rule, const Item& item);

  /// The same for a hit from the running program, whose values are known only by what it measured.
  bool is_echo(const Hit& hit);

 private:
  struct Sighting {
    std::string rule;
    std::string tensor;
    bool is_whole_model;  ///< It has the name of its class, and the names within it lack that.
    std::vector<double> marks;  ///< Numbers that are all the same if the tensor is.
  };

  bool add(Sighting sighting);

  std::deque<Sighting> recent_;
};

}  // namespace tensorblame
