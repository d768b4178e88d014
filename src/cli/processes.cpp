#include "cli/processes.h"

#include <fmt/format.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "formats/input.h"

namespace tensorblame::cli {
namespace {

std::string contents_of(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

/// 0 if it cannot be told.
pid_t parent_of(pid_t process) {
  // The line reads "PID (NAME) STATE PARENT ...", and the name may hold any character.
  const std::string line = process_file(process, "stat");
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  char state = 0;
  pid_t parent = 0;
  fields >> state >> parent;
  return parent;
}

std::set<pid_t> living_processes() {
  std::set<pid_t> processes;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; entry != end;
       entry.increment(error)) {
    if (const auto number = parse_integer(entry->path().filename().string()))
      processes.insert(static_cast<pid_t>(*number));
  }
  return processes;
}

}  // namespace

std::string process_file(pid_t process, std::string_view name) {
  return contents_of(fmt::format("/proc/{}/{}", process, name));
}

std::vector<pid_t> Descendants::list() {
  // Listing thousands of processes takes a millisecond, so it waits until one has been started.
  const std::string load = contents_of("/proc/loadavg");
  const std::string newest = load.substr(load.rfind(' ') + 1);
  if (std::exchange(newest_process_, newest) != newest || parse_integer(trim(newest)) <= 0) {
    const std::set<pid_t> living = living_processes();
    for (const pid_t process : living) is_ours(process);
    std::erase_if(known_, [&](const auto& entry) { return !living.contains(entry.first); });
  }
  std::vector<pid_t> ours;
  for (const auto& [process, is_descendant] : known_) {
    if (is_descendant) ours.push_back(process);
  }
  return ours;
}

bool Descendants::is_ours(pid_t process) {
  const auto [entry, is_new] = known_.try_emplace(process, false);
  if (is_new) {
    const pid_t parent = parent_of(process);
    entry->second = parent == getpid() || (parent > 0 && is_ours(parent));
  }
  return entry->second;
}

}  // namespace tensorblame::cli
