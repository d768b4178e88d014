#pragma once

#include <sys/types.h>

#include <filesystem>
#include <span>
#include <string>

#include "source/source.h"
#include "tensorblame/error.h"

namespace tensorblame {

/// Says why some op could not be run again.
class ReplayError : public Error {
 public:
  using Error::Error;
};

/// A Python process that runs one PyTorch op at a time. It starts when it is first needed.
class Worker {
 public:
  explicit Worker(std::filesystem::path python) : python_(std::move(python)) {}
  ~Worker();
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  /// The call's output, dense and in `dtype`.
  Tensor run(const Call& call, std::span<const View> inputs, DType dtype, const Dims& shape);

 private:
  void start();
  void stop();
  void reserve(std::size_t bytes);
  std::string exchange(std::string_view request);

  std::filesystem::path python_;
  std::string failure_;  ///< Why it cannot start.
  int starts_ = 0;
  pid_t process_ = 0;
  int socket_ = -1;
  int memory_file_ = -1;
  std::span<std::byte> memory_;
};

}  // namespace tensorblame
