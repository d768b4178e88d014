#include "report/json.h"

#include <rapidjson/memorystream.h>
#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <cmath>

#include "report/text.h"

namespace tensorblame {
namespace {

bool is_utf8(std::string_view text) {
  rapidjson::MemoryStream stream(text.data(), text.size());
  unsigned code_point = 0;
  while (stream.Tell() < text.size()) {
    if (!rapidjson::UTF8<>::Decode(stream, &code_point)) return false;
  }
  return true;
}

}  // namespace

struct JsonWriter::State {
  rapidjson::StringBuffer buffer;
  rapidjson::Writer<rapidjson::StringBuffer> writer{buffer};
};

void write_omissions(JsonWriter& json, const Skipped& skipped,
                     const std::vector<std::string>& gaps) {
  json.key("skipped").array(skipped, [&](const auto& entry) {
    json.object([&] {
      json.field("name", entry.first);
      json.field("reason", entry.second);
    });
  });
  json.field("unobserved", gaps);
}

JsonWriter::JsonWriter() : state_(std::make_unique<State>()) {}
JsonWriter::~JsonWriter() = default;

JsonWriter& JsonWriter::key(std::string_view name) {
  string(name);
  return *this;
}

std::string JsonWriter::str() const {
  return std::string(state_->buffer.GetString(), state_->buffer.GetSize()) + '\n';
}

std::string JsonWriter::take() {
  std::string text(state_->buffer.GetString(), size());
  state_->buffer.Clear();
  return text;
}

std::size_t JsonWriter::size() const { return state_->buffer.GetSize(); }

void JsonWriter::raw(std::string_view json) {
  state_->writer.RawValue(json.data(), json.size(), rapidjson::kObjectType);
}

void JsonWriter::begin_object() { state_->writer.StartObject(); }
void JsonWriter::end_object() { state_->writer.EndObject(); }
void JsonWriter::begin_array() { state_->writer.StartArray(); }
void JsonWriter::end_array() { state_->writer.EndArray(); }
void JsonWriter::null() { state_->writer.Null(); }
void JsonWriter::boolean(bool content) { state_->writer.Bool(content); }
void JsonWriter::integer(std::int64_t content) { state_->writer.Int64(content); }

void JsonWriter::number(double content) {
  if (std::isfinite(content)) {
    state_->writer.Double(content);
  } else {
    string(std::isnan(content) ? "nan" : content > 0 ? "inf" : "-inf");
  }
}

void JsonWriter::string(std::string_view content) {
  if (!is_utf8(content)) return string(printable(content));
  state_->writer.String(content.empty() ? "" : content.data(),
                        static_cast<rapidjson::SizeType>(content.size()));
}

}  // namespace tensorblame
