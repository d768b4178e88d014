// What /proc says of the processes on this machine.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace tensorblame::cli {

/// The file /proc/PID/NAME. It is empty if the process has gone, or is another user's.
std::string process_file(pid_t process, std::string_view name);

/// Follows the processes that descend from this one.
class Descendants {
 public:
  /// Those that are alive now. An orphan is among them if its parent was seen in time.
  std::vector<pid_t> list();

 private:
  bool is_ours(pid_t process);

  std::map<pid_t, bool> known_;
  std::string newest_process_;
};

}  // namespace tensorblame::cli
