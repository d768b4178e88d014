// Tells a signal that was sent to the launcher alone from one that the program has received too.
//
// The kernel does not say whether a signal was sent to a process or to its whole group, and the
// program must get each one once. So a third process stands in the group and reports every signal
// that reaches it. What it saw, the program saw as well.
#pragma once

#include <csignal>
#include <cstdint>
#include <string>
#include <vector>

namespace tensorblame::cli {

class SignalWitness {
 public:
  /// The caller must have all signals blocked. If no process can be started, it sees nothing.
  explicit SignalWitness(const std::vector<std::string>& command);
  ~SignalWitness();
  SignalWitness(const SignalWitness&) = delete;
  SignalWitness& operator=(const SignalWitness&) = delete;

  /// Whether the witness has had this signal from the same sender. Each sighting answers once.
  bool also_saw(const siginfo_t& signal);

 private:
  struct Sighting {
    int signal = 0;
    pid_t sender = 0;
    std::int64_t time = 0;
  };

  [[noreturn]] static void report_signals(int pipe);
  bool take_sighting(const siginfo_t& signal);
  void catch_up();

  pid_t process_ = -1;
  int reports_ = -1;
  std::vector<Sighting> sightings_;
};

}  // namespace tensorblame::cli
