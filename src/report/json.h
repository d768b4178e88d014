#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>

#include "tensorblame/place.h"

namespace tensorblame {

/// Writes strict JSON under the project's conventions: a missing value is null, and a number that
/// is not finite is the string "nan", "inf" or "-inf".
class JsonWriter {
 public:
  JsonWriter();
  ~JsonWriter();
  JsonWriter(const JsonWriter&) = delete;
  JsonWriter& operator=(const JsonWriter&) = delete;

  template <class Body>
  void object(Body body) {
    begin_object();
    body();
    end_object();
  }

  template <class Items, class WriteItem>
  void array(const Items& items, WriteItem write_item) {
    begin_array();
    for (const auto& item : items) write_item(item);
    end_array();
  }

  template <class T>
  void field(std::string_view name, const T& content) {
    key(name).value(content);
  }

  JsonWriter& key(std::string_view name);

  template <class T>
  void value(const T& content) {
    if constexpr (std::is_same_v<T, std::nullopt_t>) {
      null();
    } else if constexpr (std::is_same_v<T, const Name*>) {
      content != nullptr ? string(content->text) : null();
    } else if constexpr (std::is_convertible_v<T, std::string_view>) {
      string(content);
    } else if constexpr (std::is_same_v<T, bool>) {
      boolean(content);
    } else if constexpr (std::is_integral_v<T>) {
      integer(static_cast<std::int64_t>(content));
    } else if constexpr (std::is_floating_point_v<T>) {
      number(content);
    } else if constexpr (std::ranges::range<T>) {
      array(content, [this](const auto& item) { this->value(item); });
    } else {
      content ? value(*content) : null();
    }
  }

  /// The document, with a line end.
  std::string str() const;

 private:
  void begin_object();
  void end_object();
  void begin_array();
  void end_array();
  void null();
  void boolean(bool content);
  void integer(std::int64_t content);
  void number(double content);
  void string(std::string_view content);

  struct State;
  std::unique_ptr<State> state_;
};

/// `value` if `exists`, and otherwise what is written as null.
template <class T>
std::optional<T> only_if(bool exists, T value) {
  return exists ? std::optional(std::move(value)) : std::nullopt;
}

}  // namespace tensorblame
