#pragma once

#include <functional>
#include <map>

#include "analysis/diff/alignment.h"

namespace tensorblame {

struct Match {
  Alignment alignment;
  /// 0 for the same values at any scale, and about 1 for unrelated ones.
  double distance = 1;

  /// Whether the likeness is more than chance would give among many layouts.
  bool is_similar() const;
};

/// Finds the layout in which two dense tensors are most alike, from samples of them.
class Matcher {
 public:
  enum class Effort : std::uint8_t {
    axes,    ///< Reshapes, transposes, padding and slices.
    orders,  ///< Those, with channels or rows in another order.
  };
  /// Says that a part of the reference is spoken for, so that an equal one is preferred.
  using IsTaken = std::function<bool(const Walk&)>;

  bool may_match(const Dims& reference, const Dims& candidate);
  std::optional<Match> best(const Tensor& reference, const Tensor& candidate, Effort effort,
                            const IsTaken& is_taken = {});
  /// If one matrix has the other's rows in some order, that order is tried on all tensors from now
  /// on.
  bool learn_order(const Tensor& reference, const Tensor& candidate);

 private:
  /// Alignments that differ only in where a slice starts.
  struct Family {
    Alignment first;
    std::vector<std::int64_t> starts{0};
    std::int64_t reference_step = 0;
    std::int64_t candidate_step = 0;
    std::vector<std::pair<std::int64_t, std::int64_t>> samples;
  };

  std::vector<Family>& families(const Dims& reference, const Dims& candidate, Effort effort);
  void add_slices(const Dims& reference, const Dims& candidate, std::vector<Family>& found) const;
  void add_orders(const Family& plain, std::vector<Family>& found);
  std::shared_ptr<const Order> interleaving(std::int64_t period, bool inverse);

  std::map<std::vector<std::int64_t>, std::vector<Family>> families_;
  std::map<std::pair<std::int64_t, bool>, std::shared_ptr<const Order>> interleavings_;
  std::vector<std::shared_ptr<const Order>> learned_;
};

}  // namespace tensorblame
