#include "formats/shards.h"

#include "formats/computed_values.h"
#include "kernels/layout.h"
#include "tensor/words.h"

namespace tensorblame {
namespace {

/// Copies the elements of `from` to those of `to`, which has the same shape and dense rows.
void copy_into(const View& to, const View& from) {
  const Layout source(from, Layout::Order::row_major);
  const Layout target(to, Layout::Order::row_major);
  const std::int64_t step = itemsize(to.dtype);
  std::int64_t done = 0;
  target.for_each_row(0, target.size(), [&](const std::byte* row, std::int64_t length) {
    // A box that is one column wide has that column as its row.
    const std::int64_t run = target.row_stride() == step ? length : 1;
    for (std::int64_t i = 0; i < length; i += run)
      source.gather(done + i, run, const_cast<std::byte*>(row) + i * target.row_stride());
    done += length;
  });
}

class JoinedValues : public Values {
 public:
  /// The shards are in the order of their offsets, and none is empty.
  JoinedValues(DType dtype, Dims shape, std::vector<Shard> shards)
      : dtype_(dtype), shape_(std::move(shape)), shards_(std::move(shards)) {}

  Tensor load() const override { return rows(0, shape_[0]); }

  void for_each_piece(const std::function<void(const View&)>& visit) const override {
    const auto has_whole_rows = [&](const Shard& shard) {
      return std::equal(shape_.begin() + 1, shape_.end(), shard.shape.begin() + 1);
    };
    if (std::ranges::all_of(shards_, has_whole_rows)) {
      for (const Shard& shard : shards_) shard.values->for_each_piece(visit);
      return;
    }
    constexpr std::int64_t piece_bytes = 32 << 20;
    const std::int64_t row_bytes = element_count(shape_) / shape_[0] * itemsize(dtype_);
    const std::int64_t batch = std::max<std::int64_t>(piece_bytes / row_bytes, 1);
    for (std::int64_t first = 0; first < shape_[0]; first += batch)
      visit(rows(first, std::min(batch, shape_[0] - first)).view());
  }

  Summary summarize() const override {
    Summary total;
    std::int64_t first_bad = -1;
    for (const Shard& shard : shards_) {
      const Summary summary = shard.values->summarize();
      total.append(summary);
      if (summary.first_bad < 0) continue;
      const Dims index = unravel(summary.first_bad, shard.shape);
      std::int64_t position = 0;
      for (std::size_t axis = 0; axis < shape_.size(); ++axis)
        position = position * shape_[axis] + shard.offsets[axis] + index[axis];
      first_bad = first_bad < 0 ? position : std::min(first_bad, position);
    }
    total.first_bad = first_bad;
    return total;
  }

  /// Some of the shards, each in proportion to its size.
  std::vector<double> sample() const override {
    constexpr std::size_t most_shards = 16;
    const std::size_t stride = (shards_.size() + most_shards - 1) / most_shards;
    const auto size = static_cast<double>(element_count(shape_));
    std::vector<double> values;
    for (std::size_t i = 0; i < shards_.size(); i += stride) {
      const std::vector<double> part = shards_[i].values->sample();
      const double share = static_cast<double>(element_count(shards_[i].shape)) / size;
      const auto due = static_cast<std::size_t>(std::ceil(share * sample_size)) * stride;
      const std::size_t count = std::min(due, part.size());
      for (std::size_t j = 0; j < count; ++j) values.push_back(part[j * part.size() / count]);
    }
    return values;
  }

 private:
  /// A copy of `count` entries of the first axis.
  Tensor rows(std::int64_t first, std::int64_t count) const {
    Dims shape = shape_;
    shape[0] = count;
    Tensor joined = tensor_to_fill(dtype_, shape);
    for (const Shard& shard : shards_) {
      const std::int64_t begin = std::max(first, shard.offsets[0]);
      const std::int64_t end = std::min(first + count, shard.offsets[0] + shard.shape[0]);
      if (begin >= end) continue;
      View box = joined.view().narrow(0, begin - first, end - begin);
      for (std::size_t axis = 1; axis < shape.size(); ++axis)
        box = box.narrow(axis, shard.offsets[axis], shard.shape[axis]);
      copy_into(box, shard.values->load().view().narrow(0, begin - shard.offsets[0], end - begin));
    }
    return joined;
  }

  DType dtype_;
  Dims shape_;
  std::vector<Shard> shards_;
};

bool lies_within(const Shard& shard, const Dims& shape) {
  if (shard.shape.size() != shape.size() || shard.offsets.size() != shape.size()) return false;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shard.offsets[axis] < 0 || shard.shape[axis] < 0 ||
        shard.shape[axis] > shape[axis] - shard.offsets[axis])
      return false;
  }
  return true;
}

constexpr std::uint64_t prime = (std::uint64_t{1} << 61) - 1;

/// A box's volume modulo the prime, after each axis has been stretched at random. Boxes that cover
/// a tensor once add up to its volume however it is stretched. Any others all but never do, so
/// overlaps are found without comparing each pair.
std::uint64_t stretched_volume(const Shard& box) {
  std::uint64_t volume = 1;
  for (std::size_t axis = 0; axis < box.shape.size(); ++axis) {
    const auto stretched = [&](std::int64_t position) {
      const std::array<std::uint64_t, 2> key{axis, static_cast<std::uint64_t>(position)};
      return std::hash<std::string_view>()(as_text(std::as_bytes(std::span(key)))) % prime;
    };
    const std::uint64_t length =
        stretched(box.offsets[axis] + box.shape[axis]) + prime - stretched(box.offsets[axis]);
    volume = static_cast<std::uint64_t>(static_cast<__uint128_t>(volume) * length % prime);
  }
  return volume;
}

/// Empty if the shards, which lie within the shape, cover each of its elements once.
std::string flaw_in_cover(const std::vector<Shard>& shards, const Dims& shape) {
  Shard whole{shape, shape};
  std::ranges::fill(whole.offsets, 0);
  std::int64_t uncovered = element_count(shape);
  std::uint64_t volume = 0;
  for (const Shard& shard : shards) {
    if (uncovered >= 0) uncovered -= element_count(shard.shape);
    volume = (volume + stretched_volume(shard)) % prime;
  }
  if (uncovered > 0)
    return fmt::format("leave out {} of its elements; is a rank's part missing?", uncovered);
  if (uncovered < 0 || volume != stretched_volume(whole))
    return "overlap; are they from different saves?";
  return "";
}

}  // namespace

Item joined_item(Item item, std::vector<Shard> shards, const std::filesystem::path& origin) {
  const auto fail = [&](std::string_view problem) {
    throw Error(fmt::format("{}: tensor {} has shape {}, and its shards {}", origin.string(),
                            item.name, format_shape(item.shape), problem));
  };
  // With more ranks than rows, the last ranks save empty shards, at any offset.
  std::erase_if(shards, [](const Shard& shard) { return std::ranges::contains(shard.shape, 0); });
  for (const Shard& shard : shards) {
    if (!lies_within(shard, item.shape)) {
      fail(fmt::format("include one of shape {} at {}, which does not fit; the metadata is corrupt",
                       format_shape(shard.shape), format_shape(shard.offsets)));
    }
  }
  if (const std::string flaw = flaw_in_cover(shards, item.shape); !flaw.empty()) fail(flaw);
  std::ranges::sort(shards, [](const Shard& a, const Shard& b) {
    return std::ranges::lexicographical_compare(a.offsets, b.offsets);
  });
  if (shards.size() > 1) {
    item.values = std::make_shared<JoinedValues>(item.dtype, item.shape, std::move(shards));
  } else {
    item.values = shards.empty() ? values_of(Tensor(item.dtype, item.shape)) : shards[0].values;
  }
  return item;
}

}  // namespace tensorblame
