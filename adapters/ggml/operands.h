// Turns ggml's tensors into the recorder's operands.
#pragma once

#include <memory>

#include "library.h"
#include "tensorblame/recorder.h"

namespace tensorblame::ggml {

/// What is known of a tensor that owns memory.
struct Storage {
  const std::byte* data = nullptr;
  bool is_leaf = false;
  bool is_written = false;  ///< By a node.
  bool holds_bad = false;
  bool was_watched = false;
  std::uint64_t graph = 0;  ///< The last that used it.
  const Name* name = nullptr;
  std::array<char, 128>
      spelling{};  ///< Of the name. Weights flush the caches, so a lookup is slow.
  Buffer buffer;
};

/// `graph` is the number of the evaluation. With `afresh`, what the tensor held before is gone.
std::shared_ptr<Storage> storage_of(const Library& library, const Node& owner, std::uint64_t graph,
                                    bool afresh = false);

/// Points the operand at the tensor, wherever its memory is. False for a type that we cannot
/// decode.
bool describe(const Library& library, const Node& node, const Node& owner, Storage& storage,
              Operand& operand);
/// Points a described operand at a copy from its device.
void fetch(const Library& library, const Node& node, Operand& operand);
/// Points a described operand at a copy of the rows that a SET_ROWS node has just written.
void fetch_written_rows(const Library& library, const Node& node, bool is_host, Operand& operand);
/// Points a quantised operand at its values as floats.
void decode(Operand& operand);

}  // namespace tensorblame::ggml
