// Reads a pickle as data. A call in it becomes a node that says what would have been called.
#pragma once

#include <bit>
#include <deque>
#include <string_view>
#include <vector>

#include "formats/input.h"

namespace tensorblame {

struct Pickled {
  enum class Kind : std::uint8_t {
    none,
    integer,
    real,
    text,
    bytes,
    list,
    dict,
    global,
    object,
    persistent
  };
  Kind kind = Kind::none;
  std::int64_t integer = 0;  ///< Or the bits of a real.
  std::string_view text;     ///< Also a global's name.
  std::string_view module;   ///< Of a global.

  /// The elements of a list, tuple or set, or a dict's keys and values in turn. For an object, what
  /// was put into it as into one of those.
  std::vector<Pickled*> items;
  bool has_keys = false;

  Pickled* callable = nullptr;   ///< Of an object.
  Pickled* arguments = nullptr;  ///< Of an object, or a persistent id.
  Pickled* state = nullptr;

  double real() const { return std::bit_cast<double>(integer); }

  /// The name of what makes this object, or nothing.
  std::string_view maker() const {
    return callable != nullptr ? callable->text : std::string_view();
  }
};

// Each of these gives None or nothing for what is not there, so that a malformed call reads as an
// empty one.

const Pickled& element(const Pickled* list, std::size_t index);

/// A dict's value for a key, or an object's attribute.
const Pickled& member(const Pickled& node, std::string_view key);

/// The numbers in a tuple or torch.Size, with -1 for anything else. It stops past `highest_rank`.
Dims integers(const Pickled& node);

class Unpickler {
 public:
  /// Reads one pickle. The result lives as long as this object, and the cursor's bytes.
  const Pickled& read(Cursor& cursor);

  const std::deque<Pickled>& nodes() const { return nodes_; }

 private:
  std::deque<Pickled> nodes_;
  std::deque<std::string> texts_;  ///< Those that the pickle holds in an escaped form.
};

}  // namespace tensorblame
