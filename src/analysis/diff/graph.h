#pragma once

#include <list>
#include <map>
#include <unordered_map>

#include "analysis/diff/losses.h"

namespace tensorblame {

using NodeId = std::size_t;

struct Node {
  Item item;
  std::vector<NodeId> inputs;
  std::vector<NodeId> readers;
  std::vector<std::string> aliases;  ///< The modules whose output it is.
  std::string stem;                  ///< Of its op.
  std::int64_t size = 0;
  bool is_leaf = false;  ///< No op of the source made it.
  bool is_weight = false;
  bool moves = false;  ///< Its op only copies, casts or selects.
  bool is_elementwise = false;
  bool is_product = false;  ///< Its op multiplies matrices, convolves or attends.
  bool is_ignored = false;  ///< It is empty, a second copy, or a random fill that nothing uses.

  bool is_matrix() const {
    return is_weight &&
           std::ranges::count_if(item.shape, [](auto extent) { return extent > 1; }) > 1;
  }
  bool is_forward() const { return item.role != Role::gradient && !item.is_update; }
  bool is_float() const { return can_be_non_finite(item.dtype); }
};

/// A source's tensors in order, with the edges between them both ways.
class Graph {
 public:
  enum class Runtime : std::uint8_t { none, pytorch, other };

  explicit Graph(const Source& source);

  std::size_t size() const { return nodes_.size(); }
  const Node& operator[](NodeId id) const { return nodes_[id]; }
  std::optional<NodeId> find(std::uint64_t item_id) const;
  Runtime runtime() const { return runtime_; }
  /// Without edges, all that is known is the order.
  bool has_edges() const { return runtime_ != Runtime::none; }
  bool is_checkpoint() const { return !has_edges() && !has_activations_; }
  bool has_values() const { return has_values_; }
  bool has_matrices() const { return has_matrices_; }
  /// What is missing from the source, as sentences.
  const std::vector<std::string>& gaps() const { return gaps_; }
  const Losses& losses() const { return losses_; }

  /// Dense, in the item's own dtype. The node must have values.
  Tensor values(NodeId id);
  const Summary& summary(NodeId id) { return nodes_[id].item.summarize(); }
  double rms(NodeId id);
  bool reads_weight(NodeId id) const;

 private:
  void add(Item& item);
  void link_if_fed_back(NodeId id);
  void add_edges(NodeId id);
  void ignore_unused_random_fills();

  std::vector<Node> nodes_;
  std::unordered_map<std::uint64_t, NodeId> by_id_;
  std::map<std::tuple<std::int64_t, std::int64_t, float, float>, NodeId> by_contents_;
  std::vector<std::string> gaps_;
  Losses losses_;
  Runtime runtime_ = Runtime::none;
  bool has_activations_ = false;
  bool has_values_ = false;
  bool has_matrices_ = false;  ///< Among the weights of its products.

  std::list<std::pair<NodeId, Tensor>> loaded_;  ///< The latest used comes first.
  std::unordered_map<NodeId, decltype(loaded_)::iterator> loaded_index_;
  std::int64_t loaded_bytes_ = 0;
};

bool draws_random_numbers(const Node& node);

}  // namespace tensorblame
