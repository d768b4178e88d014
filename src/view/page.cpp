#include "view/page.h"

#include <fmt/format.h>
#include <sys/random.h>

#include "embedded/viewer.h"
#include "source/file.h"

namespace tensorblame::view {
namespace {

std::string_view file_named(std::string_view name) {
  return std::ranges::find(embedded::viewer, name, &embedded::File::name)->text;
}

std::string data_url(std::string_view module) {
  std::string url = "data:text/javascript;charset=utf-8,";
  for (const unsigned char c : module) {
    const bool is_plain = c >= ' ' && c < 0x7f && c != '%' && c != '#';
    url += is_plain ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02X}", c);
  }
  return url;
}

/// In JSON a "<" is always inside a string. Escaped, it cannot end the script element that holds
/// it.
std::string inert(std::string_view json) {
  std::string text;
  for (const char c : json) c == '<' ? text += "\\u003c" : text += c;
  return text;
}

std::string page_with(std::string_view answers) {
  JsonWriter imports;
  imports.object([&] {
    imports.key("imports").object([&] {
      for (const auto& [name, text] : embedded::viewer) {
        if (name.ends_with(".js")) imports.field(fmt::format("viewer/{}", name), data_url(text));
      }
    });
  });
  return fmt::format(fmt::runtime(file_named("index.html")), fmt::arg("nonce", random_token()),
                     fmt::arg("connect", answers == "null" ? "'self'" : "'none'"),
                     fmt::arg("style", file_named("style.css")),
                     fmt::arg("imports", inert(imports.str())),
                     fmt::arg("answers", inert(answers)));
}

}  // namespace

std::string random_token() {
  std::array<std::uint64_t, 2> bits{};
  if (getrandom(bits.data(), sizeof bits, 0) != sizeof bits)
    throw_system_error("get", "random numbers");
  return fmt::format("{:016x}{:016x}", bits[0], bits[1]);
}

std::string served_page() { return page_with("null"); }

std::string self_contained_page(Subject& subject, bool with_values) {
  JsonWriter json;
  json.array(subject.questions_to_embed(with_values), [&](const Query& query) {
    json.object([&] {
      json.field("topic", query.topic);
      json.key("parameters").object([&] {
        for (const auto& [name, value] : query.parameters) json.field(name, value);
      });
      json.key("answer").raw(subject.answer(query));
    });
  });
  return page_with(json.str());
}

}  // namespace tensorblame::view
