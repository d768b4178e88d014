// Thrift's compact protocol, as much of it as Parquet's metadata needs.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "formats/protobuf.h"

namespace tensorblame {

/// A structure's fields go in rising order, at most 15 apart. No number is negative.
class ThriftWriter {
 public:
  const std::string& bytes() const { return bytes_; }

  ThriftWriter& int32(int id, std::uint64_t value) {
    return field(id, type_int32).varint(2 * value);
  }
  ThriftWriter& int64(int id, std::uint64_t value) {
    return field(id, type_int64).varint(2 * value);
  }
  ThriftWriter& text(int id, std::string_view value) { return field(id, type_text).counted(value); }
  ThriftWriter& structure(int id, auto body) { return field(id, type_structure).element(body); }

  ThriftWriter& int32_list(int id, std::initializer_list<std::uint64_t> values) {
    list(id, type_int32, values.size());
    for (const std::uint64_t value : values) varint(2 * value);
    return *this;
  }
  ThriftWriter& text_list(int id, std::string_view only) {
    return list(id, type_text, 1).counted(only);
  }
  /// That many calls of `element` follow.
  ThriftWriter& structure_list(int id, std::size_t size) { return list(id, type_structure, size); }

  /// A structure that is not a field.
  ThriftWriter& element(auto body) {
    const int outer = std::exchange(last_id_, 0);
    body();
    bytes_ += '\0';
    last_id_ = outer;
    return *this;
  }

  ThriftWriter& append(const ThriftWriter& elements) {
    bytes_ += elements.bytes_;
    return *this;
  }

 private:
  enum Type : std::uint8_t {
    type_int32 = 5,
    type_int64 = 6,
    type_text = 8,
    type_list = 9,
    type_structure = 12
  };

  ThriftWriter& field(int id, Type type) {
    bytes_ += static_cast<char>((id - std::exchange(last_id_, id)) << 4 | type);
    return *this;
  }
  ThriftWriter& list(int id, Type type, std::size_t size) {
    field(id, type_list).bytes_ += static_cast<char>(std::min<std::size_t>(size, 15) << 4 | type);
    return size >= 15 ? varint(size) : *this;
  }
  ThriftWriter& varint(std::uint64_t value) {
    append_varint(bytes_, value);
    return *this;
  }
  ThriftWriter& counted(std::string_view value) {
    varint(value.size()).bytes_ += value;
    return *this;
  }

  std::string bytes_;
  int last_id_ = 0;
};

}  // namespace tensorblame
