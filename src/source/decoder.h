#pragma once

#include <cstring>
#include <span>
#include <string>
#include <unordered_map>

#include "source/soundness.h"
#include "tensorblame/error.h"

namespace tensorblame {

/// The names and sites of one stream, by id. Those in a damaged block are missing.
struct StoredSymbols {
  std::unordered_map<std::uint32_t, Name> names;
  std::unordered_map<std::uint32_t, Site> sites;
};

/// Turns bytes into a record. It trusts nothing, and throws `Error` at anything out of range.
class Decoder {
 public:
  Decoder(std::span<const std::byte> payload, const StoredSymbols& symbols)
      : rest_(payload), symbols_(symbols) {}

  /// Bytes after the known fields are ignored: a later release may have added some.
  template <class Record>
  Record decode() {
    Record record;
    fields(*this, record);
    if (!is_sound(record)) malformed();
    return record;
  }

  template <class... Fields>
  void operator()(Fields&... values) {
    (get(values), ...);
  }

  void optional_tail(auto&... values) { ((rest_.empty() ? void() : get(values)), ...); }

  template <class... Doubles>
  void narrow(Doubles&... values) {
    ((values = get_fixed<float>()), ...);
  }

 private:
  [[noreturn]] static void malformed() { throw Error("malformed record"); }

  std::span<const std::byte> take(std::uint64_t size) {
    if (size > rest_.size()) malformed();
    const auto taken = rest_.first(size);
    rest_ = rest_.subspan(size);
    return taken;
  }

  template <class T>
  T get_fixed() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  std::uint64_t get_varint(std::uint64_t most = UINT64_MAX) {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = get_fixed<std::uint8_t>();
      value |= std::uint64_t{byte & 0x7fU} << shift;
      if (byte >= 0x80) continue;
      if (value > most) break;
      return value;
    }
    malformed();
  }

  template <class Symbol>
  const Symbol* get_symbol(const std::unordered_map<std::uint32_t, Symbol>& table) {
    const auto found = table.find(static_cast<std::uint32_t>(get_varint(UINT32_MAX)));
    return found != table.end() ? &found->second : nullptr;
  }

  template <class T>
  void get(T& value) {
    if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(get_varint(static_cast<std::uint64_t>(highest(T{}))));
    } else if constexpr (std::is_unsigned_v<T>) {
      value = static_cast<T>(get_varint(std::numeric_limits<T>::max()));
    } else if constexpr (std::is_same_v<T, std::int64_t>) {
      const std::uint64_t zigzag = get_varint();
      value = static_cast<std::int64_t>((zigzag >> 1) ^ -(zigzag & 1));
    } else if constexpr (std::is_same_v<T, double>) {
      value = get_fixed<double>();
    } else if constexpr (std::is_same_v<T, const Name*>) {
      value = get_symbol(symbols_.names);
    } else if constexpr (std::is_same_v<T, const Site*>) {
      value = get_symbol(symbols_.sites);
    } else if constexpr (std::is_same_v<T, std::string>) {
      const auto text = take(get_varint());
      value.assign(reinterpret_cast<const char*>(text.data()), text.size());
    } else if constexpr (std::ranges::range<T>) {
      value.resize(get_varint(rest_.size()));
      for (auto& element : value) get(element);
    } else if constexpr (requires { value.has_value(); }) {
      if (get_varint(1) == 1) get(value.emplace());
    } else {
      fields(*this, value);
    }
  }

  std::span<const std::byte> rest_;
  const StoredSymbols& symbols_;
};

}  // namespace tensorblame
