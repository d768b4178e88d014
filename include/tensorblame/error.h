#pragma once

#include <stdexcept>

namespace tensorblame {

/// A job that could not be done. The message is meant for the user as it stands.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace tensorblame
