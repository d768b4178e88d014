#include "cli/child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "cli/signal_witness.h"
#include "source/file.h"
#include "tensorblame/error.h"

namespace tensorblame::cli {
namespace {

constexpr timespec tick{.tv_nsec = 100'000'000};
constexpr int ticks_until_terminated = 30;
constexpr int ticks_until_killed = 130;

/// Lets a blocked signal do to this process what it does by default.
void suffer(int signal) {
  std::signal(signal, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  std::raise(signal);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  sigprocmask(SIG_BLOCK, &only, nullptr);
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

/// Sends the program each signal that was meant for it and has reached only us.
void pass_on(const siginfo_t& info, pid_t child, SignalWitness& witness) {
  if (info.si_signo == SIGCHLD && info.si_code > 0) return;  // The kernel's word of our own child.
  const bool has_it = witness.also_saw(info) && getpgid(child) == getpgrp();
  if (has_it || info.si_pid == child || info.si_pid == getpid()) return;
  if (info.si_code == SI_QUEUE) {
    sigqueue(child, info.si_signo, info.si_value);
  } else {
    kill(child, info.si_signo);
  }
}

/// A shell waits for us to stop after Ctrl-Z. That must follow the program, which may refuse.
class JobControl {
 public:
  void note_signal(int signal) {
    if (signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU) asked_by_ = signal;
    if (signal == SIGCONT) asked_by_ = 0;
  }
  void note_status(int status) { program_is_stopped_ = WIFSTOPPED(status); }
  void follow_program() {
    if (program_is_stopped_ && asked_by_ != 0) suffer(std::exchange(asked_by_, 0));
  }

 private:
  int asked_by_ = 0;
  bool program_is_stopped_ = false;
};

}  // namespace

End run_child(const std::vector<std::string>& command, const std::function<bool()>& on_tick) {
  sigset_t signals;
  sigset_t original;
  sigfillset(&signals);
  sigprocmask(SIG_BLOCK, &signals, &original);
  const pid_t child = spawn(command, original);
  SignalWitness witness(command);
  JobControl job_control;
  int ticks_since_stop = 0;
  int status = 0;
  for (std::int64_t next_tick = 0;;) {
    if (waitpid(child, &status, WNOHANG | WUNTRACED | WCONTINUED) != 0) {
      if (WIFEXITED(status) || WIFSIGNALED(status)) break;
      job_control.note_status(status);
    }
    job_control.follow_program();
    if (siginfo_t info{}; sigtimedwait(&signals, &info, &tick) > 0) {
      pass_on(info, child, witness);
      job_control.note_signal(info.si_signo);
    }
    if (now() < next_tick) continue;
    next_tick = now() + tick.tv_nsec;
    if (on_tick()) ++ticks_since_stop;
    if (ticks_since_stop == ticks_until_terminated) kill(child, SIGTERM);
    if (ticks_since_stop == ticks_until_killed) kill(child, SIGKILL);
  }
  if (ticks_since_stop >= ticks_until_terminated) return {.exit_status = 1};
  if (WIFSIGNALED(status)) return {.signal = WTERMSIG(status)};
  return {.exit_status = WEXITSTATUS(status)};
}

void die_of(int signal) {
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);  // Ours would replace the program's.
  suffer(signal);
  _exit(128 + signal);
}

}  // namespace tensorblame::cli
