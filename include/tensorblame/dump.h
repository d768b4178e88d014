// Dumps the stages of a model as NAME.f32 and NAME.json, to compare with a reference.
//
// It is off, and costs one branch, unless TENSORBLAME_DUMP_DIR names a folder. TENSORBLAME_DUMP may
// list the names to dump, as globs or /regular expressions/ with spaces or commas between them.
// Nothing here throws: a failure is one line on stderr.
#pragma once

#include <string_view>

#include "tensorblame/c_api.h"
#include "tensorblame/view.h"

namespace tensorblame {

inline bool dump_enabled() noexcept {
  static const bool enabled = tb_dump_enabled() != 0;
  return enabled;
}

namespace detail {
void dump_now(std::string_view name, const View& tensor, std::string_view stage) noexcept;
void push_dump_prefix(std::string_view prefix) noexcept;
}  // namespace detail

/// Any real dtype and any strides. A name that is dumped again gets "#1", "#2" and so on.
inline void dump(std::string_view name, const View& tensor, std::string_view stage = {}) noexcept {
  if (dump_enabled()) detail::dump_now(name, tensor, stage);
}

/// While it lives, this thread's names start with the prefix. Prefixes nest, with nothing between.
class DumpPrefix {
 public:
  explicit DumpPrefix(std::string_view prefix) noexcept {
    if (dump_enabled()) detail::push_dump_prefix(prefix);
  }
  ~DumpPrefix() {
    if (dump_enabled()) tb_dump_pop_prefix();
  }
  DumpPrefix(const DumpPrefix&) = delete;
  DumpPrefix& operator=(const DumpPrefix&) = delete;
};

}  // namespace tensorblame
