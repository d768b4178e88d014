#include "source/source.h"

#include <fmt/format.h>

#include <unordered_set>

#include "tensor/words.h"

namespace tensorblame {
namespace {

class TensorValues : public Values {
 public:
  explicit TensorValues(Tensor tensor) : tensor_(std::move(tensor)) {}
  Tensor load() const override {
    if (tensor_.is_sparse() || !tensor_.view().is_dense())
      check_expanded_size(tensor_.dtype(), tensor_.shape());
    return tensor_.to_dense();
  }
  Summary summarize() const override { return tensor_.summary(); }

  std::vector<double> sample() const override {
    const std::int64_t size = tensor_.size();
    std::vector<double> values;
    // In short runs, each of which touches one page of a mapped file.
    constexpr std::int64_t run = 16;
    const std::int64_t gap = size <= sample_size ? run : size / (sample_size / run);
    for (std::int64_t start = 0; start < size; start += gap) {
      for (std::int64_t i = start; i < std::min(start + run, size); ++i)
        values.push_back(tensor_.at(unravel(i, tensor_.shape())));
    }
    return values;
  }

 private:
  Tensor tensor_;
};

class ReopenedValues : public Values {
 public:
  explicit ReopenedValues(std::function<std::shared_ptr<const Values>()> open)
      : open_(std::move(open)) {}
  Tensor load() const override { return open_()->load(); }
  Summary summarize() const override { return open_()->summarize(); }
  void for_each_piece(const std::function<void(const View&)>& visit) const override {
    open_()->for_each_piece(visit);
  }
  std::vector<double> sample() const override { return open_()->sample(); }

 private:
  std::function<std::shared_ptr<const Values>()> open_;
};

class ListSource : public Source {
 public:
  ListSource(std::vector<Item> items, std::vector<std::string> gaps)
      : items_(std::move(items)), gaps_(std::move(gaps)) {}

  std::vector<std::string> for_each(const std::function<void(Item&)>& visit) const override {
    for (Item item : items_) visit(item);
    return gaps_;
  }

  std::size_t size() const override { return items_.size(); }

  std::vector<std::unique_ptr<Source>> parts(std::size_t at_most) const override {
    // A rule may look back at a name's previous step.
    std::unordered_set<std::string_view> names;
    double elements = 0;
    for (const Item& item : items_) {
      if (!names.insert(item.name).second || !item.known.health) return {};
      elements += weight_of(item);
    }
    std::vector<std::unique_ptr<Source>> parts;
    std::vector<Item> part;
    double done = 0;
    for (const Item& item : items_) {
      part.push_back(item);
      done += weight_of(item);
      const double due =
          elements * static_cast<double>(parts.size() + 1) / static_cast<double>(at_most);
      if (done >= due || &item == &items_.back())
        parts.push_back(
            source_of(std::exchange(part, {}), parts.empty() ? gaps_ : decltype(gaps_){}));
    }
    return parts;
  }

 private:
  static double weight_of(const Item& item) {
    return 1 + (item.values != nullptr ? static_cast<double>(element_count(item.shape)) : 0);
  }

  std::vector<Item> items_;
  std::vector<std::string> gaps_;
};

}  // namespace

void check_expanded_size(DType dtype, const Dims& shape) {
  if (element_count(shape) <= largest_decoded / itemsize(dtype)) return;
  throw Error(
      fmt::format("a broadcast or sparse tensor of shape {} would expand past the limit of {} GiB",
                  format_shape(shape), largest_decoded >> 30));
}

Summary Values::summarize() const {
  Summary total;
  for_each_piece([&](const View& piece) { total.append(tensorblame::summarize(piece)); });
  return total;
}

std::shared_ptr<const Values> values_of(Tensor tensor) {
  return std::make_shared<TensorValues>(std::move(tensor));
}

std::shared_ptr<const Values> reopened_values(std::function<std::shared_ptr<const Values>()> open) {
  return std::make_shared<ReopenedValues>(std::move(open));
}

const Summary& Item::summarize() {
  if (!summary) summary = values->summarize();
  return *summary;
}

std::string_view Item::type_name() const {
  return stored_as.empty() ? tensorblame::name(dtype) : stored_as;
}

std::unique_ptr<Source> source_of(std::vector<Item> items, std::vector<std::string> gaps) {
  return std::make_unique<ListSource>(std::move(items), std::move(gaps));
}

}  // namespace tensorblame
