// What one side of a diff computed beyond its last pairs.
//
// A pair that passes vouches for all that it was computed from. The other nodes are *open*. A pair
// that leads to no later one is an *end*, and the open nodes that follow an end are its *tail*.
//
//     embed - layer 0 - layer 1 - head - softmax        With pairs as far as `head`, that is the
//                 \                                     end and `softmax` is its tail. `mean` is
//                  mean                                 open too, but only branches off.
//
// Many open nodes are harmless. A branch is mostly logging. A tail may *read out* the result, as a
// softmax, an argmax or a sum does, or copy some of it. But a product is the model's own *work*,
// and a tail that *changes* the result and stops there has put an unchecked one in its place.
#pragma once

#include "analysis/diff/graph.h"

namespace tensorblame {

class Tails {
 public:
  struct Place {
    bool is_open = false;
    bool is_work = false;
    std::optional<NodeId> end;     ///< Of the tail that it is in. An end is its own.
    std::optional<NodeId> change;  ///< The first op of its tail that is no copy and no read-out.
    bool is_read_out = false;      ///< By this op or an earlier one of its tail.
    bool is_mixed = false;         ///< Its tail has taken in other data than its end's.
    bool is_from_pair = false;
    bool is_from_weights = false;  ///< From them alone, as when they are quantised.
  };

  /// `is_paired` has an entry for each node.
  Tails(Graph& graph, std::vector<bool> is_paired);

  const Place& operator[](NodeId id) const { return places_[id]; }
  bool is_paired(NodeId id) const { return is_paired_[id]; }
  /// Whether it is open, holds floats, and is the last of a tail.
  bool is_result(NodeId id) const;
  /// Whether it is open, holds floats, and nothing but read-outs follow it in its tail.
  bool is_last_value(NodeId id) const;
  /// Whether it is open, and turns the floats of a tail into integers, as an argmax does.
  bool is_choice(NodeId id) const;
  /// Whether its op makes fewer numbers of many, as a sum does.
  bool reduces(NodeId id) const;
  /// Whether it is part of what the program computes, and not a copy, an index or a weight.
  bool computes(NodeId id) const;

  std::optional<NodeId> last_pair() const { return last_pair_; }
  bool has_open_work() const { return has_open_work_; }
  /// Whether it did work that no pair covers, or computed anything after its last pair.
  bool goes_on() const { return goes_on_; }

 private:
  void find_ends();
  void follow(NodeId id);
  void follow_in_dump(NodeId id);
  void link_last_fill();
  bool reads_out(NodeId id) const;
  bool applies_read_out(NodeId id);
  bool copies(NodeId id);

  Graph& graph_;
  std::vector<bool> is_paired_;
  std::vector<Place> places_;
  std::optional<NodeId> last_pair_;
  bool has_open_work_ = false;
  bool goes_on_ = false;
};

/// Whether a node holds floats that are not all the same.
bool is_varied(Graph& graph, NodeId id);
/// Whether it holds several numbers that are.
bool is_constant(Graph& graph, NodeId id);

}  // namespace tensorblame
