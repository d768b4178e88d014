#pragma once

#include <stdexcept>

namespace tensorblame {

/// A job that could not be done. The message is meant for the user as it stands.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A mistake in a rule. Its message takes several lines, and is already safe to print.
class SyntaxError : public Error {
 public:
  using Error::Error;
};

}  // namespace tensorblame
