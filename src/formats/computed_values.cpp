#include "formats/computed_values.h"

#include <fmt/format.h>

#include "kernels/decode.h"
#include "kernels/parallel.h"
#include "tensor/words.h"

namespace tensorblame {
namespace {

class ComputedValues : public Values {
 public:
  ComputedValues(DType dtype, Dims shape, Fill fill, std::function<void()> after_pass)
      : dtype_(dtype),
        shape_(std::move(shape)),
        size_(element_count(shape_)),
        fill_(std::move(fill)),
        after_pass_(std::move(after_pass)) {}

  Tensor load() const override {
    Tensor tensor = tensor_to_fill(dtype_, shape_);
    if (size_ > 0) fill_(0, size_, const_cast<std::byte*>(tensor.view().bytes()));
    return tensor;
  }

  void for_each_piece(const std::function<void(const View&)>& visit) const override {
    for_each_piece_of(0, size_, visit);
    if (after_pass_) after_pass_();
  }

  Summary summarize() const override {
    if (size_ == 0) return {};
    const Parts parts(size_);
    std::vector<Summary> summaries(parts.count());
    parallel_for({}, size_ * itemsize(dtype_), parts.count(), [&](std::int64_t part) {
      for_each_piece_of(parts.first(part), parts.length(part), [&](const View& piece) {
        summaries[part].append(tensorblame::summarize(piece));
      });
    });
    if (after_pass_) after_pass_();
    Summary total;
    for (const Summary& summary : summaries) total.append(summary);
    return total;
  }

  std::vector<double> sample() const override {
    std::vector<double> values;
    std::array<std::byte, itemsize(DType::complex128)> element{};
    const View format(nullptr, dtype_, {});
    for (std::int64_t at = 0; at < size_; at += size_ / sample_size | 1) {
      fill_(at, 1, element.data());
      values.push_back(read_element(format, element.data()));
    }
    return values;
  }

 private:
  void for_each_piece_of(std::int64_t first, std::int64_t length,
                         const std::function<void(const View&)>& visit) const {
    alignas(64) std::array<std::byte, 1 << 15> piece;
    const std::int64_t capacity = std::ssize(piece) / itemsize(dtype_);
    for (std::int64_t done = 0; done < length; done += capacity) {
      const std::int64_t count = std::min(capacity, length - done);
      fill_(first + done, count, piece.data());
      visit(View(piece.data(), dtype_, {count}));
    }
  }

  DType dtype_;
  Dims shape_;
  std::int64_t size_;
  Fill fill_;
  std::function<void()> after_pass_;
};

}  // namespace

std::shared_ptr<const Values> computed_values(DType dtype, Dims shape, Fill fill,
                                              std::function<void()> after_pass) {
  return std::make_shared<ComputedValues>(dtype, std::move(shape), std::move(fill),
                                          std::move(after_pass));
}

Tensor tensor_to_fill(DType dtype, const Dims& shape) {
  if (element_count(shape) > largest_decoded / itemsize(dtype)) {
    throw Error(fmt::format("a tensor of shape {} is over the limit of {} GiB to decode at once",
                            format_shape(shape), largest_decoded >> 30));
  }
  return {dtype, shape};
}

}  // namespace tensorblame
