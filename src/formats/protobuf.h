// Protobuf's wire format, with no schema: the caller knows what each field number means.
#pragma once

#include <string>
#include <vector>

#include "formats/input.h"

namespace tensorblame {

struct Field {
  enum Wire : std::uint8_t { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };
  std::uint64_t number = 0;
  Wire wire = varint;
  std::uint64_t integer = 0;  ///< Of a varint.
  Bytes bytes;                ///< Of any other.

  std::string_view text() const { return as_text(bytes); }
};

class Message {
 public:
  Message(const InputFile& file, Bytes bytes) : file_(&file), bytes_(bytes) {}

  /// Calls `visit(field)` on each field, in order.
  template <class Visit>
  void for_each(Visit visit) const {
    for (Cursor cursor(*file_, bytes_, "a protobuf field"); !cursor.rest().empty();)
      visit(next(cursor));
  }

  /// The last field of this number, or an empty one.
  Field operator[](std::uint64_t number) const;
  Message child(std::uint64_t number) const { return {*file_, (*this)[number].bytes}; }
  std::vector<Message> children(std::uint64_t number) const;

  /// A repeated number, packed or not.
  std::vector<std::int64_t> integers(std::uint64_t number) const;

  /// The same as little-endian elements of `size` bytes. Floats are stored whole, and not as
  /// varints.
  std::vector<std::byte> elements(std::uint64_t number, int size, bool are_floats) const;

  const InputFile& file() const { return *file_; }
  std::string_view text() const { return as_text(bytes_); }

 private:
  static std::uint64_t read_varint(Cursor& cursor);
  static Field next(Cursor& cursor);

  const InputFile* file_;
  Bytes bytes_;
};

void append_varint(std::string& bytes, std::uint64_t value);

class MessageWriter {
 public:
  MessageWriter& integer(int number, std::int64_t value);
  MessageWriter& real(int number, double value);
  MessageWriter& text(int number, std::string_view value);
  MessageWriter& child(int number, const MessageWriter& value) {
    return text(number, value.bytes());
  }
  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

}  // namespace tensorblame
