#pragma once

#include <string>

#include "view/subject.h"

namespace tensorblame::view {

/// 128 random bits, in hexadecimal.
std::string random_token();

/// The page, with its style and modules in it. It asks the server that it came from for its data.
std::string served_page();

/// The same with the data in it too.
std::string self_contained_page(Subject& subject, bool with_values);

}  // namespace tensorblame::view
