#include "cli/signal_witness.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <thread>

#include "cli/processes.h"
#include "tensorblame/event.h"

namespace tensorblame::cli {
namespace {

/// Slurm, systemd and pkill signal the processes of a job one after another.
constexpr std::chrono::milliseconds time_to_reach_all(50);

/// A sighting this old is of a signal that was sent to the witness alone.
constexpr std::int64_t stale_after_nanoseconds = 2'000'000'000;

/// Someone may have stopped the witness, and the program's signals must not wait for ever.
constexpr int longest_wait_milliseconds = 1000;

/// `pkill -f train.py` must hit the witness, as it hits the program. `pkill tensorblame` must not.
void take_title(const std::vector<std::string>& command) {
  const std::string title = fmt::format("witness of {}", fmt::join(command, " "));
  prctl(PR_SET_NAME, "signal witness");
  const std::size_t room = process_file(getpid(), "cmdline").size();
  if (room == 0) return;
  std::fill_n(program_invocation_name, room, '\0');
  title.copy(program_invocation_name, room - 1);
}

}  // namespace

SignalWitness::SignalWitness(const std::vector<std::string>& command) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return;
  const pid_t launcher = getpid();
  process_ = fork();
  if (process_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != launcher) _exit(0);
    take_title(command);
    report_signals(ends[1]);
  }
  close(ends[1]);
  reports_ = ends[0];
}

SignalWitness::~SignalWitness() {
  if (process_ > 0 && kill(process_, SIGKILL) == 0) waitpid(process_, nullptr, 0);
  if (reports_ >= 0) close(reports_);
}

void SignalWitness::report_signals(int pipe) {
  sigset_t all;
  sigfillset(&all);
  for (siginfo_t info{};;) {
    if (sigwaitinfo(&all, &info) < 0) continue;
    const Sighting sighting{info.si_signo, info.si_pid, now()};
    if (write(pipe, &sighting, sizeof sighting) < 0) _exit(0);
  }
}

bool SignalWitness::also_saw(const siginfo_t& signal) {
  if (process_ <= 0) return false;
  if (take_sighting(signal)) return true;
  std::this_thread::sleep_for(time_to_reach_all);
  return take_sighting(signal);
}

bool SignalWitness::take_sighting(const siginfo_t& signal) {
  catch_up();
  const auto same = std::ranges::find_if(sightings_, [&](const Sighting& sighting) {
    return sighting.signal == signal.si_signo && sighting.sender == signal.si_pid;
  });
  if (same == sightings_.end()) return false;
  sightings_.erase(same);
  return true;
}

/// The highest signal is delivered last. So once ours comes back, all earlier ones are reported.
void SignalWitness::catch_up() {
  kill(process_, SIGRTMAX);
  pollfd ready{.fd = reports_, .events = POLLIN};
  Sighting sighting;
  while (poll(&ready, 1, longest_wait_milliseconds) > 0 &&
         read(reports_, &sighting, sizeof sighting) == sizeof sighting &&
         sighting.sender != getpid()) {
    sightings_.push_back(sighting);
  }
  std::erase_if(sightings_,
                [](const Sighting& old) { return now() - old.time > stale_after_nanoseconds; });
}

}  // namespace tensorblame::cli
