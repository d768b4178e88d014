#include "formats/pytorch/escapes.h"

#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/stringbuffer.h>

#include <algorithm>
#include <charconv>

namespace tensorblame {
namespace {

/// Removes up to `count` hexadecimal digits from the start of the text, and returns their value.
unsigned take_hexadecimal(std::string_view& text, std::size_t count) {
  count = std::min(count, text.size());
  unsigned value = 0;
  std::from_chars(text.begin(), text.begin() + count, value, 16);
  text.remove_prefix(count);
  return value;
}

char take(std::string_view& text) {
  const char first = text.front();
  text.remove_prefix(1);
  return first;
}

}  // namespace

std::string from_repr(std::string_view quoted) {
  std::string bytes;
  std::string_view rest = quoted.size() < 2 ? "" : quoted.substr(1, quoted.size() - 2);
  while (!rest.empty()) {
    const char next = take(rest);
    if (next != '\\' || rest.empty()) {
      bytes += next;
      continue;
    }
    switch (const char escaped = take(rest)) {
      case 'x': bytes += static_cast<char>(take_hexadecimal(rest, 2)); break;
      case 'n': bytes += '\n'; break;
      case 'r': bytes += '\r'; break;
      case 't': bytes += '\t'; break;
      default: bytes += escaped;
    }
  }
  return bytes;
}

std::string from_raw_unicode_escape(std::string_view escaped) {
  constexpr unsigned last_character = 0x10ffff;
  rapidjson::StringBuffer utf8;
  while (!escaped.empty()) {
    unsigned code = static_cast<unsigned char>(take(escaped));
    if (code == '\\' && (escaped.starts_with('u') || escaped.starts_with('U'))) {
      const std::size_t digits = take(escaped) == 'u' ? 4 : 8;
      code = std::min(take_hexadecimal(escaped, digits), last_character);
    }
    rapidjson::UTF8<>::Encode(utf8, code);
  }
  return {utf8.GetString(), utf8.GetSize()};
}

std::string to_latin1(std::string_view utf8) {
  rapidjson::MemoryStream stream(utf8.data(), utf8.size());
  std::string bytes;
  for (unsigned code = 0; stream.Tell() < utf8.size() && rapidjson::UTF8<>::Decode(stream, &code);)
    bytes += static_cast<char>(code);
  return bytes;
}

}  // namespace tensorblame
