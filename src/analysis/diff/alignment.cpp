#include "analysis/diff/alignment.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstring>

#include "analysis/diff/arrays.h"

namespace tensorblame {
namespace {

View view_of(const Walk& walk, const Tensor& whole) {
  const std::int64_t item = itemsize(whole.dtype());
  View view(whole.view().bytes() + walk.offset * item, whole.dtype(), walk.shape);
  for (std::size_t axis = 0; axis < view.rank(); ++axis)
    view.strides[axis] = walk.strides[axis] * item;
  return view;
}

Tensor gather(const Walk& walk, const Tensor& whole, const Dims& shape) {
  const View view = view_of(walk, whole);
  const auto owner = std::make_shared<Tensor>(view.is_dense() ? whole : Tensor::copy_of(view));
  return Tensor::borrow({view.is_dense() ? view.data : owner->view().data, view.dtype, shape},
                        owner);
}

/// From the reference's order to the candidate's, or back.
Tensor reordered(const Tensor& tensor, const Order& order, std::int64_t run, bool back) {
  Tensor result(tensor.dtype(), tensor.shape());
  const std::int64_t bytes = run * itemsize(tensor.dtype());
  const auto period = std::ssize(order.source);
  for (std::int64_t group = 0; group < tensor.size() / run; group += period) {
    for (std::int64_t i = 0; i < period; ++i) {
      const std::int64_t ours = (group + i) * bytes;
      const std::int64_t theirs = (group + order.source[i]) * bytes;
      std::memcpy(elements<std::byte>(result).data() + (back ? theirs : ours),
                  tensor.view().bytes() + (back ? ours : theirs), bytes);
    }
  }
  return result;
}

std::string window_text(const Walk& walk, std::string_view side) {
  return walk.length == 1 ? fmt::format("entry {} of the {}", walk.start, side)
                          : fmt::format("entries {} to {} of the {}", walk.start,
                                        walk.start + walk.length - 1, side);
}

}  // namespace

Dims squeezed(const Dims& shape) {
  Dims result;
  for (const std::int64_t extent : shape) {
    if (extent != 1) result.push_back(extent);
  }
  return result.empty() ? Dims{1} : result;
}

Walk Walk::over(const Dims& shape) { return {shape, View(nullptr, DType::uint8, shape).strides}; }

std::int64_t Walk::at(std::int64_t position) const {
  std::int64_t index = offset;
  for (std::size_t axis = shape.size(); axis-- > 0; position /= shape[axis])
    index += position % shape[axis] * strides[axis];
  return index;
}

bool Walk::overlaps(const Walk& other) const {
  return length == 0 || other.length == 0 ||
         (start < other.start + other.length && other.start < start + length);
}

Alignment Alignment::plain(const Dims& reference, const Dims& candidate) {
  return {Walk::over(reference), Walk::over(candidate), candidate};
}

std::int64_t Alignment::reference_at(std::int64_t position) const {
  if (order != nullptr) {
    const std::int64_t entry = position / run % std::ssize(order->source);
    position += (order->source[entry] - entry) * run;
  }
  return reference.at(position);
}

Tensor Alignment::of_reference(const Tensor& whole) const {
  const Tensor walked = gather(reference, whole, shape);
  return order != nullptr ? reordered(walked, *order, run, false) : walked;
}

Tensor Alignment::of_candidate(const Tensor& whole) const {
  return gather(candidate, whole, shape);
}

void Alignment::put(const Tensor& candidate_whole, const Tensor& reference_whole) const {
  Tensor values = converted(of_candidate(candidate_whole), reference_whole.dtype());
  if (order != nullptr) values = reordered(values, *order, run, true);
  scatter(values.view().bytes(), view_of(reference, reference_whole));
}

std::string Alignment::describe() const {
  std::vector<std::string> parts;
  if (reference.length > 0) parts.push_back(window_text(reference, "reference"));
  if (candidate.length > 0) parts.push_back(window_text(candidate, "candidate"));
  if (is_transposed) parts.emplace_back("transposed");
  if (order != nullptr) parts.push_back((run > 1 ? "rows " : "channels ") + order->description);
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace tensorblame
