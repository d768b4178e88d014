#include "analysis/diff/explain.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "analysis/diff/alignment.h"
#include "analysis/diff/arrays.h"
#include "kernels/convert.h"
#include "kernels/decode.h"
#include "tensor/words.h"

namespace tensorblame {
namespace {

/// An account is accepted if it leaves this share of the squared error.
constexpr double most_left = 0.15;

/// Sums over a group of pairs, from which its best scale and offset follow.
struct Fit {
  double count = 0, expected_squares = 0, cross = 0, residual = 0, residual_squares = 0;

  void add(double expected, double got) {
    const double error = got - expected;
    if (!std::isfinite(error)) return;
    count += 1;
    expected_squares += expected * expected;
    cross += expected * error;
    residual += error;
    residual_squares += error * error;
  }
  double scale() const { return expected_squares > 0 ? 1 + cross / expected_squares : 1; }
  double offset() const { return count > 0 ? residual / count : 0; }
  double left_by_scale() const { return residual_squares - (scale() - 1) * cross; }
  double left_by_offset() const { return residual_squares - offset() * residual; }
};

/// With enough digits to tell it from 1.
std::string factor_text(double scale) {
  const int digits =
      std::clamp(2 - static_cast<int>(std::log10(std::abs(scale - 1) + 1e-12)) + 1, 3, 9);
  return fmt::format("{:.{}g}", scale, digits);
}

class Residual {
 public:
  Residual(const Tensor& expected, const Tensor& got)
      : owners_{converted(expected, DType::float32), converted(got, DType::float32)},
        expected_(elements<float>(owners_[0])),
        got_(elements<float>(owners_[1])),
        shape_(got.shape()) {
    const Dims plain = squeezed(shape_);
    channels_.resize(plain[plain.size() - 1]);
    rows_.resize(got_.size() / channels_.size());
    for (std::size_t row = 0, i = 0; row < rows_.size(); ++row) {
      for (Fit& channel : channels_) {
        for (Fit* fit : {&whole_, &rows_[row], &channel}) fit->add(expected_[i], got_[i]);
        ++i;
      }
    }
  }

  std::string account() const {
    if (whole_.expected_squares > 0 && std::ranges::all_of(got_, [](float x) { return x == 0; }))
      return "all zeros";
    if (got_.size() < 4)
      return fmt::format("{:.7g} where {:.7g} was expected", got_[worst()], expected_[worst()]);
    if (explains(whole_.left_by_scale()) && is_related()) return scale_text(whole_.scale());
    if (explains(whole_.left_by_offset())) return fmt::format("offset {:+.4g}", whole_.offset());
    for (const std::string& found : {moved(), in_few(), by_group(rows_, "row", channels_.size()),
                                     by_group(channels_, "channel", rows_.size()), reordered()}) {
      if (!found.empty()) return found;
    }
    return is_related() ? "an error with no simple pattern" : "unrelated values";
  }

 private:
  bool explains(double left) const { return left <= most_left * whole_.residual_squares; }

  bool is_related() const {
    const double along = whole_.scale() * whole_.scale() * whole_.expected_squares;
    return along > 0.2 * whole_.left_by_scale();
  }

  std::size_t worst() const {
    std::size_t worst = 0;
    for (std::size_t i = 0; i < got_.size(); ++i) {
      if (std::abs(got_[i] - expected_[i]) > std::abs(got_[worst] - expected_[worst])) worst = i;
    }
    return worst;
  }

  /// `source(i)` is the expected element that `got[i]` may be, or -1 at an edge.
  bool explains_with(auto source) const {
    Fit moved;
    for (std::int64_t i = 0; i < std::ssize(got_); ++i) {
      if (const std::int64_t from = source(i); from >= 0) moved.add(expected_[from], got_[i]);
    }
    return moved.count > 0 && explains(moved.residual_squares * whole_.count / moved.count);
  }

  std::string moved() const {
    const Dims strides = Walk::over(shape_).strides;
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
      for (const std::int64_t shift : {1, -1}) {
        if (shape_[axis] > 2 && explains_with([&](std::int64_t i) {
              const std::int64_t from = i / strides[axis] % shape_[axis] - shift;
              return from >= 0 && from < shape_[axis] ? i - shift * strides[axis] : -1;
            })) {
          return fmt::format("shifted by one along axis {}, towards the {}", axis,
                             shift > 0 ? "end" : "start");
        }
      }
      for (std::size_t other = 0; other < axis && shape_[axis] > 1; ++other) {
        // Written with these axes the other way round, or read so.
        Walk read = Walk::over(shape_);
        std::swap(read.shape[axis], read.shape[other]);
        Walk written = Walk::over(read.shape);
        std::swap(read.strides[axis], read.strides[other]);
        std::swap(written.strides[axis], written.strides[other]);
        written.shape = shape_;
        for (const Walk* walk : {&read, &written}) {
          if (explains_with([&](std::int64_t i) { return walk->at(i); }))
            return fmt::format("transposed, in axes {} and {}", other, axis);
        }
      }
    }
    return {};
  }

  /// The few groups that hold nearly all of the error, and far more than their share of the values.
  std::vector<std::size_t> worst_of(const std::vector<Fit>& groups) const {
    std::vector<std::size_t> order(groups.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, std::greater(),
                      [&](std::size_t i) { return groups[i].residual_squares; });
    double error = whole_.residual_squares;
    double values = whole_.expected_squares;
    for (std::size_t taken = 0; taken < groups.size() / 4;) {
      error -= groups[order[taken]].residual_squares;
      values -= groups[order[taken++]].expected_squares;
      const double next = groups[order[taken]].residual_squares;
      const bool is_at_gap = next < 0.1 * groups[order[taken - 1]].residual_squares;
      if (is_at_gap && explains(error) &&
          error * whole_.expected_squares < 0.2 * values * whole_.residual_squares) {
        order.resize(taken);
        std::ranges::sort(order);
        return order;
      }
    }
    return {};
  }

  std::string in_few() const {
    const auto text = [](std::vector<std::size_t> few, std::string_view noun, std::size_t all) {
      const std::size_t count =
          std::exchange(few,
                        {few.begin(), few.begin() + std::min<std::ptrdiff_t>(std::ssize(few), 8)})
              .size();
      return fmt::format("a few {}s, {} of {}: {}{}", noun, count, all, fmt::join(few, ", "),
                         count > few.size() ? ", ..." : "");
    };
    const auto channels = worst_of(channels_);
    const auto rows = worst_of(rows_);
    if (channels.size() == 1 && rows.size() <= 1 && (rows.size() == 1 || rows_.size() == 1))
      return fmt::format("one element, {}: {:.7g} where {:.7g} was expected",
                         format_shape(unravel(static_cast<std::int64_t>(worst()), shape_)),
                         got_[worst()], expected_[worst()]);
    if (!channels.empty()) return text(channels, "channel", channels_.size());
    return rows.empty() ? "" : text(rows, "row", rows_.size());
  }

  std::string by_group(const std::vector<Fit>& groups, std::string_view noun,
                       std::size_t members) const {
    if (members < 4 || groups.size() < 2) return {};
    const auto total = [&](auto left) {
      return std::accumulate(groups.begin(), groups.end(), 0.0,
                             [&](double sum, const Fit& fit) { return sum + (fit.*left)(); });
    };
    const double by_scale = total(&Fit::left_by_scale);
    const double by_offset = total(&Fit::left_by_offset);
    if (by_scale <= by_offset && explains(by_scale)) {
      const auto [least, most] = std::ranges::minmax(groups, {}, &Fit::scale);
      return fmt::format("a scale for each {}, from {} to {}", noun, factor_text(least.scale()),
                         factor_text(most.scale()));
    }
    if (!explains(by_offset)) return {};
    const auto [least, most] = std::ranges::minmax(groups, {}, &Fit::offset);
    return fmt::format("an offset for each {}, from {:+.3g} to {:+.3g}", noun, least.offset(),
                       most.offset());
  }

  /// Any two large samples of one distribution sort alike, so this takes a very close fit.
  std::string reordered() const {
    if (whole_.count < static_cast<double>(got_.size())) return {};
    std::vector<float> expected(expected_.begin(), expected_.end());
    std::vector<float> got(got_.begin(), got_.end());
    std::ranges::sort(expected);
    std::ranges::sort(got);
    Fit sorted;
    for (std::size_t i = 0; i < got.size(); ++i) sorted.add(expected[i], got[i]);
    return sorted.residual_squares * whole_.count < 0.01 * whole_.residual_squares
               ? "the same values in another order"
               : "";
  }

  std::array<Tensor, 2> owners_;
  std::span<const float> expected_;
  std::span<const float> got_;
  Dims shape_;
  Fit whole_;
  std::vector<Fit> rows_;
  std::vector<Fit> channels_;
};

/// Empty unless the largest error is at an element that is masked.
std::string mask_account(const Tensor& expected, const Tensor& got, const Difference& difference) {
  if (difference.max_abs_at < 0) return {};
  const auto worst_of = [&](const Tensor& tensor) {
    const View& view = tensor.view();
    return read_element(view, view.bytes() + difference.max_abs_at * itemsize(view.dtype));
  };
  const auto is_masked = [&](const Tensor& tensor) {
    return is_float(tensor.dtype()) && is_usual_mask(worst_of(tensor)) &&
           has_mask(summarize(tensor.view()));
  };
  const std::string place = format_shape(unravel(difference.max_abs_at, got.shape()));
  if (is_masked(expected) && is_masked(got))
    return fmt::format("a mask of {} where {} was expected, as at {}", format_number(worst_of(got)),
                       format_number(worst_of(expected)), place);
  if (difference.mismatched > 0 || is_masked(expected) == is_masked(got)) return {};
  return fmt::format("masked in the {} only, as at {}", is_masked(got) ? "candidate" : "reference",
                     place);
}

}  // namespace

std::string scale_text(double scale) { return "scale " + factor_text(scale); }

double best_scale(const Tensor& expected, const Tensor& got) {
  const double norms = summarize(got.view()).norm() / summarize(expected.view()).norm();
  return compare(expected.view(), got.view()).cosine * norms;
}

std::string explain(const Tensor& expected, const Tensor& got, double mask_tolerance) {
  const Difference difference = compare_unmasked(expected, got, mask_tolerance);
  if (std::string account = mask_account(expected, got, difference); !account.empty())
    return account;
  if (difference.mismatched > 0) {
    return fmt::format("NaN or Inf on one side only, in {} of {} elements, first at {}",
                       difference.mismatched, difference.count,
                       format_shape(unravel(difference.max_abs_at, got.shape())));
  }
  if (difference.rel_error < 1e-7) return "a difference in the last digits";
  const auto [left, right] = without_masks(expected, got, mask_tolerance);
  return Residual(left, right).account();
}

}  // namespace tensorblame
