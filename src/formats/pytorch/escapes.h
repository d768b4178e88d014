// The ways in which old pickle protocols spell strings and bytes.
#pragma once

#include <string>
#include <string_view>

namespace tensorblame {

/// The bytes of a Python 2 string, from its quoted form.
std::string from_repr(std::string_view quoted);

/// UTF-8, from Latin-1 in which \uXXXX and \UXXXXXXXX stand for other characters.
std::string from_raw_unicode_escape(std::string_view escaped);

/// Before protocol 3 there are no bytes, and they are written as the text that they are in Latin-1.
std::string to_latin1(std::string_view utf8);

}  // namespace tensorblame
