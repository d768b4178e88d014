#pragma once

#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>

#include "report/text.h"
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

  template <class Body>
  void array(Body body) {
    begin_array();
    body();
    end_array();
  }

  template <class Items, class WriteItem>
  void array(const Items& items, WriteItem write_item) {
    array([&] {
      for (const auto& item : items) write_item(item);
    });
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

  /// A value that is already JSON.
  void raw(std::string_view json);

  /// What has been written since the last call, and how long that is.
  std::string take();
  std::size_t size() const;

  /// The rest of the document, with a line end.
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

inline std::optional<std::string_view> non_empty(std::string_view text) {
  return only_if(!text.empty(), text);
}
inline std::optional<double> if_number(double value) { return only_if(!std::isnan(value), value); }

/// Adds `skipped`, a name and reason for each entry that is not numbers, and `unobserved`.
void write_omissions(JsonWriter& json, const Skipped& skipped,
                     const std::vector<std::string>& gaps);

}  // namespace tensorblame
