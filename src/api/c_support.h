#pragma once

#include <exception>
#include <string_view>

#include "tensorblame/c_api.h"
#include "tensorblame/view.h"

namespace tensorblame {

void set_last_error(const char* message);

/// Keeps exceptions from crossing into C.
template <class Body>
tb_status attempt(Body body) {
  try {
    body();
    return TB_OK;
  } catch (const std::exception& error) {
    set_last_error(error.what());
    return TB_FAILED;
  }
}

inline std::string_view c_text(const char* text) { return text != nullptr ? text : ""; }

View from_c(const tb_view* tensor);

}  // namespace tensorblame
