#include "tensorblame/dump.h"

#include <deque>

#include "api/c_support.h"
#include "export/stage_writer.h"
#include "formats/input.h"
#include "report/text.h"
#include "watch/pattern.h"

namespace tensorblame {
namespace {

thread_local std::vector<std::string> prefixes;  ///< Each includes those before it.

void complain(std::string_view problem) {
  write_to_stderr("tensorblame: " + printable(problem) + "\n");
}

template <class Body>
void without_throwing(Body body) {
  if (attempt(body) != TB_OK) attempt([] { complain(tb_last_error()); });
}

struct Dumper {
  std::optional<StageWriter> writer;
  std::deque<Pattern> patterns;

  /// Null if dumping is off. The environment is read once.
  static Dumper* instance() {
    static Dumper* const dumper = [] {
      std::unique_ptr<Dumper> made;
      const std::string_view folder = c_text(std::getenv("TENSORBLAME_DUMP_DIR"));
      if (folder.empty()) return made.release();
      without_throwing([&] {
        auto fresh = std::make_unique<Dumper>();
        std::string names(c_text(std::getenv("TENSORBLAME_DUMP")));
        std::ranges::replace(names, ',', ' ');
        for (const std::string_view name : split(names, ' ')) {
          if (!name.empty()) fresh->patterns.emplace_back(name);
        }
        fresh->writer.emplace(std::filesystem::absolute(folder));
        made = std::move(fresh);
      });
      return made.release();
    }();
    return dumper;
  }

  bool wants(const std::string& name) const {
    return patterns.empty() || std::ranges::any_of(patterns, [&](const Pattern& pattern) {
             return pattern.matches(name);
           });
  }
};

std::string with_prefix(std::string_view name) {
  return (prefixes.empty() ? "" : prefixes.back()) + std::string(name);
}

}  // namespace

void detail::dump_now(std::string_view name, const View& tensor, std::string_view stage) noexcept {
  without_throwing([&] {
    const std::string full_name = with_prefix(name);
    if (!Dumper::instance()->wants(full_name)) return;
    if (is_complex(tensor.dtype))
      throw Error(fmt::format("cannot dump \"{}\": it is complex", full_name));
    Dumper::instance()->writer->write(full_name, stage, tensor.shape,
                                      *values_of(Tensor::borrow(tensor, nullptr)));
  });
}

void detail::push_dump_prefix(std::string_view prefix) noexcept {
  without_throwing([&] { prefixes.push_back(with_prefix(prefix)); });
}

extern "C" {

int tb_dump_enabled() { return Dumper::instance() != nullptr ? 1 : 0; }

int tb_dump_wanted(const char* name) {
  bool wanted = false;
  if (dump_enabled())
    without_throwing([&] { wanted = Dumper::instance()->wants(with_prefix(c_text(name))); });
  return wanted ? 1 : 0;
}

void tb_dump(const char* name, const tb_view* tensor, const char* stage) {
  if (dump_enabled()) without_throwing([&] { dump(c_text(name), from_c(tensor), c_text(stage)); });
}

void tb_dump_refuse(const char* name, const char* reason) {
  without_throwing([&] {
    complain(fmt::format("cannot dump \"{}\": {}", with_prefix(c_text(name)), c_text(reason)));
  });
}

void tb_dump_push_prefix(const char* prefix) {
  if (dump_enabled()) detail::push_dump_prefix(c_text(prefix));
}

void tb_dump_pop_prefix() {
  if (!prefixes.empty()) prefixes.pop_back();
}

}  // extern "C"

}  // namespace tensorblame
