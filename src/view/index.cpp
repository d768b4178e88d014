#include "view/index.h"

#include <algorithm>

#include "source/decoder.h"
#include "watch/builtin.h"

namespace tensorblame::view {
namespace {

auto numbers_of(const Item& x) {
  return std::array<std::int64_t, 7>{x.line,
                                     x.rank,
                                     x.attempt,
                                     static_cast<int>(x.role),
                                     static_cast<int>(x.dtype),
                                     x.is_intermediate + 2 * x.is_update,
                                     x.known.dtype + 2 * x.known.shape + 4 * x.known.count +
                                         8 * x.known.kinds + 16 * x.known.health};
}

auto texts_of(const Item& x) { return std::tie(x.name, x.op, x.module, x.file, x.stored_as); }

std::uint8_t marks_of(const Item& item) {
  const Summary& summary = *item.summary;
  if (summary.nan > 0) return Index::has_nan;
  if (summary.non_finite() == 0) return 0;
  const Observation seen{item.name, item.dtype, item.shape, summary,
                         nullptr,   item.role,  item.step,  item.op};
  return is_inf_by_design(seen) ? Index::has_mask : Index::has_inf;
}

}  // namespace

void Index::reserve(std::size_t items) {
  rows_.reserve(items);
  op_indices_.reserve(items);
  ids_.reserve(items);
  input_ends_.reserve(items);
  packed_starts_.reserve(items);
  input_ids_.reserve(3 * items);
  packed_.reserve(64 * items);
}

std::uint32_t Index::find_series(const Item& item) {
  if (!rows_.empty()) {
    const std::uint32_t guess = series_[rows_.back().series].follower;
    const Item& known = series_[guess].item;
    if (numbers_of(known) == numbers_of(item) && texts_of(known) == texts_of(item)) return guess;
  }
  const auto numbers = numbers_of(item);
  key_.assign(reinterpret_cast<const char*>(numbers.data()), sizeof numbers);
  std::apply([&](const auto&... texts) { (key_.append(texts).push_back('\0'), ...); },
             texts_of(item));
  const auto [entry, is_new] = series_by_key_.try_emplace(key_, series_.size());
  if (is_new) {
    Item& common = series_.emplace_back(Series{item}).item;
    common.id = 0;
    common.inputs.clear();
    common.values = nullptr;
    common.call = nullptr;
  }
  if (!rows_.empty()) series_[rows_.back().series].follower = entry->second;
  return entry->second;
}

void Index::add(const Item& item) {
  const Summary& summary = *item.summary;
  if (item.ratio_is_exact) update_ratios_.emplace_back(rows_.size(), item.update_ratio);
  if (item.values != nullptr) values_[rows_.size()] = item.values;
  // A mask of the dtype's lowest value would outshine all else in its layer.
  const bool is_masked = summary.min < -6e4 && is_float(item.dtype) &&
                         summary.min <= -0.99 * largest_finite(item.dtype);
  const double peak = std::min<double>(is_masked ? summary.max : summary.abs_max(),
                                       std::numeric_limits<float>::max());
  rows_.push_back({find_series(item),
                   static_cast<std::int32_t>(std::clamp<std::int64_t>(item.step, -1, INT32_MAX)),
                   peak > 0 ? static_cast<float>(peak) : 0, marks_of(item)});
  op_indices_.push_back(item.index > 0 ? item.index : std::ssize(rows_));
  ids_.push_back(item.id);
  input_ids_.insert(input_ids_.end(), item.inputs.begin(), item.inputs.end());
  input_ends_.push_back(input_ids_.size());
  packed_starts_.push_back(packed_.size());
  // A trace's statistics are already float32. Those made from values keep all their digits.
  const DType width = item.index > 0 ? item.dtype : DType::float64;
  const auto bytes = encoder_.encode(StoredOutput{width, item.shape, {}, summary});
  packed_.insert(packed_.end(), bytes.begin(), bytes.end());
}

StoredOutput Index::unpack(std::size_t row) const {
  static const StoredSymbols no_symbols;
  return Decoder(std::span(packed_).subspan(packed_starts_[row]), no_symbols)
      .decode<StoredOutput>();
}

Summary Index::summary(std::size_t row) const { return unpack(row).summary; }

Item Index::item(std::size_t row) const {
  Item item = series_of(row);
  StoredOutput stored = unpack(row);
  item.shape = std::move(stored.shape);
  item.summary = stored.summary;
  item.step = rows_[row].step;
  item.index = op_indices_[row];
  const auto ratio =
      std::ranges::lower_bound(update_ratios_, row, {}, [](auto& x) { return x.first; });
  item.ratio_is_exact = ratio != update_ratios_.end() && ratio->first == row;
  if (item.ratio_is_exact) item.update_ratio = ratio->second;
  if (const auto found = values_.find(row); found != values_.end()) item.values = found->second;
  return item;
}

std::span<const std::uint64_t> Index::input_ids(std::size_t row) const {
  const std::size_t begin = row > 0 ? input_ends_[row - 1] : 0;
  return std::span(input_ids_).subspan(begin, input_ends_[row] - begin);
}

std::vector<std::size_t> Index::inputs(std::size_t row) const {
  std::vector<std::uint64_t> wanted(input_ids(row).begin(), input_ids(row).end());
  std::ranges::sort(wanted);
  wanted.erase(std::ranges::unique(wanted).begin(), wanted.end());
  std::erase(wanted, 0);
  std::vector<std::size_t> found;
  for (std::size_t at = row; at-- > 0 && found.size() < wanted.size();) {
    if (std::ranges::binary_search(wanted, ids_[at])) found.push_back(at);
  }
  std::ranges::reverse(found);
  return found;
}

std::vector<std::size_t> Index::consumers(std::size_t row, std::size_t most) const {
  std::vector<std::size_t> found;
  auto at = input_ids_.begin() + static_cast<std::ptrdiff_t>(input_ends_[row]);
  while (ids_[row] != 0 && found.size() < most) {
    at = std::find(at, input_ids_.end(), ids_[row]);
    if (at == input_ids_.end()) break;
    const auto end =
        std::ranges::upper_bound(input_ends_, static_cast<std::size_t>(at - input_ids_.begin()));
    found.push_back(end - input_ends_.begin());
    at = input_ids_.begin() + static_cast<std::ptrdiff_t>(*end);
  }
  return found;
}

}  // namespace tensorblame::view
