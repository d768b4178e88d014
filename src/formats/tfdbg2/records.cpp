#include "formats/tfdbg2/records.h"

#include <bit>

namespace tensorblame {
namespace {

/// CRC-32C, rotated and offset as TensorFlow does.
std::uint32_t masked_crc(std::string_view bytes) {
  static constexpr auto table = [] {
    std::array<std::uint32_t, 256> remainders{};
    for (std::uint32_t byte = 0; byte < 256; ++byte) {
      std::uint32_t remainder = byte;
      for (int bit = 0; bit < 8; ++bit) remainder = remainder >> 1 ^ (remainder & 1) * 0x82f63b78;
      remainders[byte] = remainder;
    }
    return remainders;
  }();
  std::uint32_t crc = 0xffffffff;
  for (const char byte : bytes) crc = table[(crc ^ byte) & 0xff] ^ crc >> 8;
  return std::rotr(~crc, 15) + 0xa282ead8;
}

template <class T>
std::string bytes_of(T value) {
  return std::string(as_text(std::as_bytes(std::span(&value, 1))));
}

}  // namespace

std::size_t for_each_record(const InputFile& file,
                            const std::function<void(const Message&)>& visit) {
  Cursor cursor(file, file.bytes(), "a record");
  while (cursor.rest().size() >= 16) {
    const std::size_t left = cursor.rest().size();
    const auto length = cursor.get<std::uint64_t>();
    if (cursor.get<std::uint32_t>() != masked_crc(bytes_of(length)) || length > left - 16)
      return left;
    const Bytes payload = cursor.take(length);
    if (cursor.get<std::uint32_t>() != masked_crc(as_text(payload))) return left;
    visit(Message(file, payload));
  }
  return cursor.rest().size();
}

std::string frame_record(std::string_view payload) {
  const std::string length = bytes_of<std::uint64_t>(payload.size());
  return length + bytes_of(masked_crc(length)) + std::string(payload) +
         bytes_of(masked_crc(payload));
}

}  // namespace tensorblame
