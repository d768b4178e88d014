#include "cli/child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "source/file.h"
#include "tensorblame/error.h"

namespace tensorblame::cli {
namespace {

constexpr timespec tick{.tv_nsec = 100'000'000};
constexpr int ticks_until_terminated = 30;
constexpr int ticks_until_killed = 130;

sigset_t handled_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM}) {
    sigaddset(&signals, signal);
  }
  return signals;
}

pid_t spawn(const std::vector<std::string>& command, const sigset_t& mask) {
  std::vector<char*> argv;
  argv.reserve(command.size() + 1);
  for (const std::string& word : command) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);

  // If SIGCHLD were ignored, there would be no status to wait for.
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);
  std::array<int, 2> report{};
  if (pipe2(report.data(), O_CLOEXEC) != 0) throw_system_error("run", command[0]);
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // SIGKILL is the one signal that cannot be passed on.
    std::signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &mask, nullptr);
    execvp(argv[0], argv.data());
    const int error = errno;
    _exit(write(report[1], &error, sizeof error) < 0 ? 126 : 127);
  }
  int error = errno;
  close(report[1]);
  const bool failed = child < 0 || read(report[0], &error, sizeof error) > 0;
  close(report[0]);
  if (failed && command[0].ends_with(".py"))
    throw Error("cannot run " + command[0] + ": put `python` before it");
  if (failed) throw_system_error("run", command[0], error);
  return child;
}

}  // namespace

End run_child(const std::vector<std::string>& command, const std::function<bool()>& should_stop) {
  const sigset_t signals = handled_signals();
  sigset_t original;
  sigprocmask(SIG_BLOCK, &signals, &original);
  const pid_t child = spawn(command, original);
  int ticks_since_stop = 0;
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t info{};
    const int signal = sigtimedwait(&signals, &info, should_stop ? &tick : nullptr);
    // The terminal signals the whole process group, so the program has those already. Only a
    // hang-up goes to the session leader alone.
    const bool from_terminal =
        info.si_code == SI_KERNEL && (signal != SIGHUP || getsid(0) != getpid());
    if (signal > 0 && signal != SIGCHLD && !from_terminal && info.si_pid != child) {
      kill(child, signal);
    }
    if (signal < 0 && should_stop && should_stop()) {
      ++ticks_since_stop;
      if (ticks_since_stop == ticks_until_terminated) kill(child, SIGTERM);
      if (ticks_since_stop == ticks_until_killed) kill(child, SIGKILL);
    }
  }
  if (ticks_since_stop >= ticks_until_terminated) return {.exit_status = 1};
  if (WIFSIGNALED(status)) return {.signal = WTERMSIG(status)};
  return {.exit_status = WEXITSTATUS(status)};
}

void die_of(int signal) {
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);  // Ours would replace the program's.
  std::signal(signal, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  std::raise(signal);
  _exit(128 + signal);
}

}  // namespace tensorblame::cli
