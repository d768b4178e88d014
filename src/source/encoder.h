#pragma once

#include <bit>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "source/records.h"

namespace tensorblame {

static_assert(std::endian::native == std::endian::little, "traces are little-endian");

/// Turns records into bytes. One encoder is reused, so that it stops allocating.
class Encoder {
 public:
  Encoder() = default;
  Encoder(const Encoder&) = delete;
  Encoder& operator=(const Encoder&) = delete;

  template <class Record>
  [[gnu::flatten]] std::span<const std::byte> encode(const Record& record) {
    next_ = bytes_.data();
    fields(*this, record);
    return {bytes_.data(), next_};
  }

  template <class... Fields>
  void operator()(const Fields&... values) {
    (put(values), ...);
  }

  void optional_tail(const auto&... values) { (put(values), ...); }

  template <class... Doubles>
  void narrow(const Doubles&... values) {
    const std::array narrowed{static_cast<float>(values)...};
    put_bytes(narrowed.data(), sizeof narrowed);
  }

 private:
  /// Longer text is cut, so that any record fits a block.
  static constexpr std::size_t longest_text = 8192;

  void make_room(std::size_t size) {
    if (size > static_cast<std::size_t>(end_ - next_)) [[unlikely]] {
      grow(size);
    }
  }

  [[gnu::noinline]] void grow(std::size_t size) {
    const std::size_t used = next_ - bytes_.data();
    bytes_.resize(2 * (used + size));
    next_ = bytes_.data() + used;
    end_ = bytes_.data() + bytes_.size();
  }

  void put_bytes(const void* data, std::size_t size) {
    make_room(size);
    std::memcpy(next_, data, size);
    next_ += size;
  }

  [[gnu::noinline]] void put_long_varint(std::uint64_t value) {
    make_room(10);
    std::byte* next = next_;
    for (; value >= 0x80; value >>= 7) *next++ = static_cast<std::byte>(value | 0x80);
    *next++ = static_cast<std::byte>(value);
    next_ = next;
  }

  void put_varint(std::uint64_t value) {
    std::byte* const next = next_;
    if (value >= 0x80 || next == end_) return put_long_varint(value);
    *next = static_cast<std::byte>(value);
    next_ = next + 1;
  }

  template <class T>
  void put(const T& value) {
    if constexpr (std::is_enum_v<T> || std::is_unsigned_v<T>) {
      put_varint(static_cast<std::uint64_t>(value));
    } else if constexpr (std::is_same_v<T, std::int64_t>) {
      put_varint((static_cast<std::uint64_t>(value) << 1) ^
                 static_cast<std::uint64_t>(value >> 63));
    } else if constexpr (std::is_same_v<T, double>) {
      put_bytes(&value, sizeof value);
    } else if constexpr (std::is_pointer_v<T>) {
      put_varint(value != nullptr ? value->id : 0);
    } else if constexpr (std::is_same_v<T, std::string>) {
      const std::size_t size = std::min(value.size(), longest_text);
      put_varint(size);
      put_bytes(value.data(), size);
    } else if constexpr (std::ranges::range<T>) {
      put_varint(value.size());
      for (const auto& element : value) put(element);
    } else if constexpr (requires { value.has_value(); }) {
      put(value.has_value());
      if (value) put(*value);
    } else {
      fields(*this, value);
    }
  }

  std::vector<std::byte> bytes_ = std::vector<std::byte>(256);
  std::byte* next_ = bytes_.data();
  std::byte* end_ = bytes_.data() + bytes_.size();
};

}  // namespace tensorblame
