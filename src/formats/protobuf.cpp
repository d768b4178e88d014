#include "formats/protobuf.h"

namespace tensorblame {

std::uint64_t Message::read_varint(Cursor& cursor) {
  std::uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = cursor.get<std::uint8_t>();
    value |= std::uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  cursor.file().fail(
      "a protobuf number runs past 64 bits; the file is corrupt, or in another format");
}

Field Message::next(Cursor& cursor) {
  const std::uint64_t key = read_varint(cursor);
  Field field{key >> 3, static_cast<Field::Wire>(key & 7)};
  switch (field.number == 0 ? -1 : field.wire) {
    case Field::varint: field.integer = read_varint(cursor); break;
    case Field::fixed64: field.bytes = cursor.take(8); break;
    case Field::delimited: field.bytes = cursor.take(read_varint(cursor)); break;
    case Field::fixed32: field.bytes = cursor.take(4); break;
    default:
      cursor.file().fail("{} is not a protobuf key; the file is corrupt, or in another format",
                         key);
  }
  return field;
}

Field Message::operator[](std::uint64_t number) const {
  Field last;
  for_each([&](const Field& field) {
    if (field.number == number) last = field;
  });
  return last;
}

std::vector<Message> Message::children(std::uint64_t number) const {
  std::vector<Message> found;
  for_each([&](const Field& field) {
    if (field.number == number) found.emplace_back(*file_, field.bytes);
    if (found.size() > most_tensors)
      file_->fail("a field is repeated more than {} times", most_tensors);
  });
  return found;
}

std::vector<std::int64_t> Message::integers(std::uint64_t number) const {
  std::vector<std::int64_t> values;
  for_each([&](const Field& field) {
    if (field.number != number) return;
    if (field.wire == Field::varint) values.push_back(static_cast<std::int64_t>(field.integer));
    for (Cursor packed(*file_, field.bytes, "a protobuf field"); !packed.rest().empty();) {
      values.push_back(static_cast<std::int64_t>(read_varint(packed)));
    }
  });
  return values;
}

std::vector<std::byte> Message::elements(std::uint64_t number, int size, bool are_floats) const {
  std::vector<std::byte> bytes;
  if (are_floats) {
    for (const Message& part : children(number))
      bytes.insert(bytes.end(), part.bytes_.begin(), part.bytes_.end());
    return bytes;
  }
  for (const std::int64_t value : integers(number)) {
    const auto low = std::as_bytes(std::span(&value, 1)).first(size);
    bytes.insert(bytes.end(), low.begin(), low.end());
  }
  return bytes;
}

void append_varint(std::string& bytes, std::uint64_t value) {
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  bytes += static_cast<char>(value);
}

MessageWriter& MessageWriter::integer(int number, std::int64_t value) {
  append_varint(bytes_, number << 3 | Field::varint);
  append_varint(bytes_, value);
  return *this;
}

MessageWriter& MessageWriter::real(int number, double value) {
  append_varint(bytes_, number << 3 | Field::fixed64);
  bytes_ += as_text(std::as_bytes(std::span(&value, 1)));
  return *this;
}

MessageWriter& MessageWriter::text(int number, std::string_view value) {
  append_varint(bytes_, number << 3 | Field::delimited);
  append_varint(bytes_, value.size());
  bytes_ += value;
  return *this;
}

}  // namespace tensorblame
