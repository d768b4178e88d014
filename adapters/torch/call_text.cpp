#include "call_text.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace tensorblame::pytorch {
namespace {

class CallWriter {
 public:
  explicit CallWriter(const PendingOp& pending) : pending_(pending) {}

  std::string text;
  bool is_complete = true;

  void list(const auto& values) {
    text += '[';
    for (const auto& element : values) {
      value(element);
      text += ',';
    }
    close(']');
  }

  void close(char bracket) {
    if (text.back() == ',') text.pop_back();
    text += bracket;
  }

  void value(const c10::IValue& x) {
    if (x.isTensor()) return tensor(x.toTensor());
    if (x.isList()) return list(x.toListRef());
    if (x.isDouble()) return number(x.toDouble());
    if (x.isInt()) {
      text += std::to_string(x.toInt());
    } else if (x.isBool()) {
      text += x.toBool() ? "true" : "false";
    } else if (x.isNone()) {
      text += "null";
    } else if (x.isString() && std::ranges::all_of(x.toStringRef(), is_plain)) {
      text += '"' + x.toStringRef() + '"';
    } else {
      is_complete = false;
    }
  }

 private:
  static bool is_plain(char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; }

  void number(double x) {
    if (!std::isfinite(x)) {
      text += std::isnan(x) ? "NaN" : x > 0 ? "Infinity" : "-Infinity";
      return;
    }
    std::array<char, 32> digits{};
    text.append(digits.data(),
                std::to_chars(digits.begin(), digits.end(), x, std::chars_format::scientific).ptr);
  }

  void tensor(const at::Tensor& x) {
    if (!x.defined()) return value({});
    if (const auto slot = pending_.slot_of(x)) {
      text += R"({"input":)" + std::to_string(*slot) + "}";
    } else if (const auto constant = wrapped_number(x)) {
      x.is_floating_point() ? number(*constant) : value(static_cast<std::int64_t>(*constant));
    } else if (x.is_nested() || x.unsafeGetTensorImpl()->has_symbolic_sizes_strides()) {
      is_complete = false;
    } else {
      text += R"({"zeros":)";  // It is only written, or only gives a shape.
      list(x.sizes());
      text += '}';
    }
  }

  const PendingOp& pending_;
};

/// These say how the result is stored, which its record shows.
bool is_storage_option(std::string_view name) {
  return name == "dtype" || name == "layout" || name == "device" || name == "pin_memory" ||
         name == "memory_format";
}

}  // namespace

std::string call_text(const Operator& op, Values arguments, std::size_t index,
                      const PendingOp& pending) {
  CallWriter writer(pending);
  writer.text = R"({"op":")" + op.name + R"(","overload":")" + op.overload + R"(","arguments":{)";
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const c10::IValue& argument = arguments[i];
    const Parameter& parameter = op.parameters[i];
    if (is_storage_option(parameter.name) || (argument.isNone() && !parameter.is_required))
      continue;
    writer.text.append("\"").append(op.parameters[i].name).append("\":");
    if (op.per_index && argument.isList() && index < argument.toListRef().size()) {
      writer.list(argument.toListRef().slice(index, 1));
    } else {
      writer.value(argument);
    }
    writer.text += ',';
  }
  writer.close('}');
  const bool is_whole = writer.is_complete && !pending.op.blind && !pending.op.packed;
  return is_whole ? writer.text + '}' : "";
}

}  // namespace tensorblame::pytorch
