#pragma once

#include <rapidjson/document.h>
#include <rapidjson/error/en.h>

#include "formats/input.h"

namespace tensorblame {

/// A JSON object. It may start with a byte order mark, and hold the bare NaN that Python writes.
inline rapidjson::Document parse_json_object(const InputFile& file, Bytes bytes,
                                             std::string_view what) {
  if (bytes.size() > largest_header)
    file.fail("{} has {} bytes, over the limit of {}", what, bytes.size(), largest_header);
  std::string_view text = as_text(bytes);
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  // The parser does not survive running out of memory, so its input is bounded first.
  const auto starts_a_value = [](char c) { return c == ',' || c == '[' || c == '{'; };
  if (std::cmp_greater(std::ranges::count_if(text, starts_a_value), most_header_values))
    file.fail("{} holds more than {} values", what, most_header_values);
  rapidjson::Document document;
  document.Parse<rapidjson::kParseIterativeFlag | rapidjson::kParseNanAndInfFlag>(text.data(),
                                                                                  text.size());
  if (document.HasParseError()) {
    file.fail("{} is not UTF-8 JSON, at byte {}: {}", what, document.GetErrorOffset(),
              GetParseError_En(document.GetParseError()));
  }
  if (!document.IsObject()) file.fail("{} is not a JSON object", what);
  return document;
}

/// Empty unless the value is a string.
inline std::string_view json_text(const rapidjson::Value& value) {
  return value.IsString() ? std::string_view(value.GetString(), value.GetStringLength()) : "";
}

/// A JSON null unless `object` is an object with this key.
inline const rapidjson::Value& json_member(const rapidjson::Value& object, const char* key) {
  static const rapidjson::Value null;
  if (!object.IsObject()) return null;
  const auto found = object.FindMember(key);
  return found != object.MemberEnd() ? found->value : null;
}

inline Dims json_integers(const InputFile& file, const rapidjson::Value& object, const char* key,
                          std::string_view tensor) {
  const rapidjson::Value& list = json_member(object, key);
  if (!list.IsArray() ||
      !std::all_of(list.Begin(), list.End(), [](auto& x) { return x.IsInt64(); })) {
    file.fail("`{}` of tensor {} is not a list of 64-bit integers; the header is corrupt", key,
              tensor);
  }
  Dims integers;
  for (const auto& value : list.GetArray()) integers.push_back(value.GetInt64());
  return integers;
}

}  // namespace tensorblame
