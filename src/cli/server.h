#pragma once

#include <functional>
#include <string>

#include "view/subject.h"

namespace tensorblame::cli {

/// Serves the page on loopback until the process is ended. `announce` gets its address, token
/// included. Port 0 is any free one.
void serve(view::Subject& subject, int port,
           const std::function<void(const std::string&)>& announce);

}  // namespace tensorblame::cli
