#include "analysis/diff/worker.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "embedded/replay_worker.h"
#include "kernels/convert.h"
#include "source/file.h"

namespace tensorblame {
namespace {

constexpr int most_starts = 3;
constexpr int shared_memory_descriptor = 3;

std::size_t padded_bytes(const View& view) {
  return (view.size() * itemsize(view.dtype) + 64) / 64 * 64;
}

std::string place_json(const View& view, std::int64_t count, std::size_t offset) {
  Dims strides = view.strides;
  for (std::int64_t& stride : strides) stride /= itemsize(view.dtype);
  return fmt::format(R"({{"dtype":"{}","count":{},"offset":{},"shape":[{}],"strides":[{}]}})",
                     name(view.dtype), count, offset, fmt::join(view.shape, ","),
                     fmt::join(strides, ","));
}

/// The worker must not record itself into a trace that this process is part of.
std::vector<char*> environment() {
  std::vector<char*> kept;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with("TENSORBLAME_")) kept.push_back(*entry);
  }
  kept.push_back(nullptr);
  return kept;
}

}  // namespace

Worker::~Worker() {
  stop();
  if (!memory_.empty()) munmap(memory_.data(), memory_.size());
  if (memory_file_ >= 0) close(memory_file_);
}

void Worker::stop() {
  if (socket_ >= 0) close(std::exchange(socket_, -1));
  if (process_ == 0) return;
  kill(process_, SIGKILL);
  waitpid(std::exchange(process_, 0), nullptr, 0);
}

void Worker::start() {
  if (python_.empty()) failure_ = "there is no Python to replay with";
  if (failure_.empty() && ++starts_ > most_starts) failure_ = "the replay keeps crashing";
  if (!failure_.empty()) throw ReplayError(failure_);
  if (memory_file_ < 0) memory_file_ = memfd_create("replay", MFD_CLOEXEC);
  std::array<int, 2> ends{};
  if (memory_file_ < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_system_error("run", python_);
  socket_ = ends[0];

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, memory_file_, shared_memory_descriptor);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  std::array<std::string, 3> words{python_, "-c", std::string(embedded::replay_worker)};
  const std::array<char*, 4> arguments{words[0].data(), words[1].data(), words[2].data(), nullptr};
  const int error = posix_spawnp(&process_, arguments[0], &actions, nullptr, arguments.data(),
                                 environment().data());
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  failure_ = error != 0 ? fmt::format("cannot run {}: {}", python_.string(), std::strerror(error))
                        : exchange("");
  if (failure_.empty()) return;
  stop();
  throw ReplayError(failure_);
}

void Worker::reserve(std::size_t bytes) {
  if (bytes <= memory_.size()) return;
  if (!memory_.empty()) munmap(memory_.data(), std::exchange(memory_, {}).size());
  bytes = std::bit_ceil(std::max<std::size_t>(bytes, 1 << 20));
  void* memory = ftruncate(memory_file_, static_cast<off_t>(bytes)) == 0
                     ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory_file_, 0)
                     : MAP_FAILED;
  if (memory == MAP_FAILED)
    throw ReplayError(fmt::format("no memory for {} bytes of operands", bytes));
  memory_ = {static_cast<std::byte*>(memory), bytes};
}

/// The answer is empty if all went well.
std::string Worker::exchange(std::string_view request) {
  while (!request.empty()) {
    const ssize_t sent = send(socket_, request.data(), request.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) break;
    request.remove_prefix(std::max<ssize_t>(sent, 0));
  }
  std::string answer;
  while (!answer.ends_with('\n')) {
    std::array<char, 512> buffer{};
    const ssize_t received = recv(socket_, buffer.data(), buffer.size(), 0);
    if (received == 0 || (received < 0 && errno != EINTR)) {
      stop();
      return python_.string() + " ended in the middle of a replay";
    }
    answer.append(buffer.data(), std::max<ssize_t>(received, 0));
  }
  answer.pop_back();
  return answer;
}

Tensor Worker::run(const Call& call, std::span<const View> inputs, DType dtype, const Dims& shape) {
  if (call.text.contains('\n')) throw ReplayError("a call's record is damaged");
  if (process_ == 0) start();
  View output(nullptr, dtype, shape);
  std::size_t bytes = padded_bytes(output);
  for (const View& input : inputs) bytes += padded_bytes(input);
  reserve(bytes);

  std::vector<std::string> places;
  std::size_t offset = padded_bytes(output);
  for (const View& input : inputs) {
    const View stored = in_memory_order(input);
    const View& copied = stored.is_dense() ? stored : input;
    copy_dense(copied, &memory_[offset]);
    places.push_back(place_json(stored.is_dense() ? input : View(nullptr, input.dtype, input.shape),
                                copied.size(), offset));
    offset += padded_bytes(copied);
  }
  const std::string problem =
      exchange(fmt::format(R"({{"size":{},"slot":{},"output":{},"inputs":[{}]}})"
                           "\n{}\n",
                           memory_.size(), call.slot, place_json(output, output.size(), 0),
                           fmt::join(places, ","), call.text));
  if (!problem.empty()) throw ReplayError(problem);
  output.data = memory_.data();
  return Tensor::copy_of(output);
}

}  // namespace tensorblame
