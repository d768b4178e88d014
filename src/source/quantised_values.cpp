#include "source/quantised_values.h"

#include "kernels/parallel.h"
#include "tensor/words.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

class QuantisedValues : public Values {
 public:
  QuantisedValues(std::shared_ptr<const Mapping> file, Bytes bytes, const QuantisedType& type,
                  Dims shape)
      : file_(std::move(file)),
        bytes_(bytes),
        type_(type),
        shape_(std::move(shape)),
        blocks_(std::ssize(bytes) / type.bytes) {}

  Tensor load() const override {
    if (element_count(shape_) > largest_decoded / 4)
      throw Error(file_->path().string() + ": a tensor of shape " + format_shape(shape_) +
                  " is too large to decode at once");
    Tensor tensor(DType::float32, shape_);
    decode(0, blocks_, static_cast<float*>(const_cast<void*>(tensor.view().data)));
    return tensor;
  }

  void for_each_piece(const std::function<void(const View&)>& visit) const override {
    for_each_piece_of(0, blocks_, visit);
  }

  Summary summarize() const override {
    // Parts depend on the size alone, so the result does not depend on the threads.
    const std::int64_t per_part = (1 << 20) / type_.weights;
    std::vector<Summary> parts((blocks_ + per_part - 1) / per_part);
    parallel_for({}, element_count(shape_) * 16, std::ssize(parts), [&](std::int64_t part) {
      for_each_piece_of(
          part * per_part, std::min(blocks_, (part + 1) * per_part),
          [&](const View& piece) { parts[part].append(tensorblame::summarize(piece)); });
    });
    if (!bytes_.empty()) file_->release(bytes_);
    Summary total;
    for (const Summary& part : parts) total.append(part);
    return total;
  }

  std::vector<double> sample() const override {
    std::vector<double> values;
    std::array<float, 256> weights{};
    for (std::int64_t block = 0; block < blocks_;
         block += std::max<std::int64_t>(1, blocks_ * type_.weights / sample_size)) {
      decode(block, 1, weights.data());
      values.insert(values.end(), weights.begin(), weights.begin() + type_.weights);
    }
    return values;
  }

 private:
  void decode(std::int64_t first, std::int64_t count, float* weights) const {
    const auto* block = reinterpret_cast<const std::uint8_t*>(bytes_.data()) + first * type_.bytes;
    for (std::int64_t i = 0; i < count; ++i)
      type_.decode(block + i * type_.bytes, weights + i * type_.weights);
  }

  void for_each_piece_of(std::int64_t first, std::int64_t end,
                         const std::function<void(const View&)>& visit) const {
    alignas(64) std::array<float, 4096> weights;
    const std::int64_t batch = std::ssize(weights) / type_.weights;
    for (; first < end; first += batch) {
      const std::int64_t count = std::min(batch, end - first);
      decode(first, count, weights.data());
      visit(View(weights.data(), {count * type_.weights}));
    }
  }

  std::shared_ptr<const Mapping> file_;
  Bytes bytes_;
  const QuantisedType& type_;
  Dims shape_;
  std::int64_t blocks_;
};

}  // namespace

std::shared_ptr<const Values> quantised_values(std::shared_ptr<const Mapping> file, Bytes bytes,
                                               const QuantisedType& type, Dims shape) {
  return std::make_shared<QuantisedValues>(std::move(file), bytes, type, std::move(shape));
}

}  // namespace tensorblame
