#include "source/read_ahead.h"

#include "kernels/parallel.h"

namespace tensorblame {
namespace {

constexpr std::size_t most_in_a_batch = 256;
/// A tensor of this many elements keeps the cores busy by itself.
constexpr std::int64_t largest_batched = 1 << 22;
constexpr std::int64_t cost_of_inflating = 64;  ///< In plain reads.

class Batch {
 public:
  explicit Batch(const std::function<void(Item&)>& visit) : visit_(visit) {}

  void add(Item& item, bool is_wanted) {
    if (items_.empty() && !is_wanted) return visit_(item);
    const bool is_compressed = is_wanted && item.values->is_compressed();
    const bool is_large =
        is_wanted && !is_compressed && element_count(item.shape) >= largest_batched;
    if (is_wanted && !is_large) {
      tasks_.push_back(items_.size());
      bytes_ += std::min(element_count(item.shape), largest_batched) * itemsize(item.dtype) *
                (is_compressed ? cost_of_inflating : 1);
    }
    items_.push_back(std::move(item));
    if (items_.size() == most_in_a_batch || is_large) flush();
  }

  void flush() {
    parallel_for({}, bytes_, std::ssize(tasks_), [&](std::int64_t task) {
      try {
        items_[tasks_[task]].summarize();
      } catch (const std::exception&) {
        // It fails again, and in its turn, when the visitor asks.
      }
    });
    for (Item& item : items_) visit_(item);
    items_.clear();
    tasks_.clear();
    bytes_ = 0;
  }

 private:
  const std::function<void(Item&)>& visit_;
  std::vector<Item> items_;
  std::vector<std::size_t> tasks_;
  std::int64_t bytes_ = 0;
};

}  // namespace

std::vector<std::string> for_each_summarized(const Source& source,
                                             const std::function<void(Item&)>& visit,
                                             const std::function<bool(const Item&)>& wanted) {
  Batch batch(visit);
  auto gaps = source.for_each([&](Item& item) {
    batch.add(item, !item.summary && item.values != nullptr && (!wanted || wanted(item)));
  });
  batch.flush();
  return gaps;
}

}  // namespace tensorblame
