#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <vector>

namespace tensorblame {

/// One number per axis: a shape, strides or an index. It allocates only above rank 8.
class Dims {
 public:
  using value_type = std::int64_t;

  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values) : Dims(std::span(values)) {}
  explicit Dims(std::span<const std::int64_t> values) { assign(values); }

  void assign(std::span<const std::int64_t> values) {
    resize(values.size());
    std::int64_t* target = data();
    for (const std::int64_t value : values) *target++ = value;
  }

  /// Keeps the leading values. New ones are unspecified.
  void resize(std::size_t size) {
    if (size > inline_rank || size_ > inline_rank) [[unlikely]] {
      move_between_stores(size);
    }
    size_ = size;
  }

  void push_back(std::int64_t value) {
    resize(size_ + 1);
    data()[size_ - 1] = value;
  }

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::int64_t* data() { return size_ > inline_rank ? spilled_.data() : inline_.data(); }
  const std::int64_t* data() const {
    return size_ > inline_rank ? spilled_.data() : inline_.data();
  }
  std::int64_t* begin() { return data(); }
  std::int64_t* end() { return data() + size_; }
  const std::int64_t* begin() const { return data(); }
  const std::int64_t* end() const { return data() + size_; }
  std::int64_t& operator[](std::size_t axis) { return data()[axis]; }
  std::int64_t operator[](std::size_t axis) const { return data()[axis]; }

  friend bool operator==(const Dims& a, const Dims& b) { return std::ranges::equal(a, b); }

 private:
  static constexpr std::size_t inline_rank = 8;

  void move_between_stores(std::size_t size) {
    if (size_ <= inline_rank) spilled_.assign(inline_.begin(), inline_.end());
    if (size <= inline_rank) std::copy_n(spilled_.begin(), size, inline_.begin());
    spilled_.resize(size);
  }

  std::size_t size_ = 0;
  std::array<std::int64_t, inline_rank> inline_{};
  std::vector<std::int64_t> spilled_;
};

}  // namespace tensorblame
