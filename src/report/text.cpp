#include "report/text.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

namespace tensorblame {
namespace {

/// Python, and most libraries, open their files so that these are closed on exec.
bool can_be_inherited(int descriptor) { return fcntl(descriptor, F_GETFD) == 0; }

const bool started_with_stderr =
    can_be_inherited(STDERR_FILENO) && std::getenv(no_stderr_variable) == nullptr;

}  // namespace

std::string format_line(std::string_view file, std::uint32_t line, std::string_view directory) {
  constexpr std::string_view packages = "-packages/";
  if (const auto at = file.rfind(packages); at != std::string_view::npos) {
    file.remove_prefix(at + packages.size());
  } else if (!directory.empty() && file.starts_with(fmt::format("{}/", directory))) {
    file.remove_prefix(directory.size() + 1);
  }
  return fmt::format("{}:{}", printable(file), line);
}

std::string format_site(const Site* site, std::string_view directory) {
  return site != nullptr ? format_line(text_of(site->file), site->line, directory)
                         : "an unknown line";
}

std::string format_place(const Place& place, std::string_view directory) {
  const Name* node = graph_node(place);
  return node != nullptr ? printable(node->text) : format_site(place.site, directory);
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", fmt::group_digits(count), noun, count == 1 ? "" : "s");
}

std::vector<std::string> align_columns(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    // A row's last cell may run on, so it does not widen its column.
    for (std::size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::vector<std::string> lines;
  for (const auto& row : rows) {
    std::string& line = lines.emplace_back();
    for (std::size_t i = 0; i < row.size(); ++i) {
      fmt::format_to(std::back_inserter(line), "{:<{}}", row[i], widths[i] + 2);
    }
    line.erase(line.find_last_not_of(' ') + 1);
  }
  return lines;
}

std::string table(const std::vector<std::vector<std::string>>& rows) {
  std::string text;
  for (const std::string& line : align_columns(rows)) text.append(line).push_back('\n');
  return text;
}

std::string omission_lines(const Skipped& skipped, const std::vector<std::string>& gaps) {
  constexpr std::size_t most = 10;
  std::string text;
  for (std::size_t i = 0; i < std::min(skipped.size(), most); ++i) {
    text += fmt::format("skipped: {} ({})\n", printable(skipped[i].first),
                        printable(skipped[i].second));
  }
  if (skipped.size() > most)
    text += fmt::format("skipped: {} more, which --json lists\n", skipped.size() - most);
  for (const std::string& gap : gaps) text += fmt::format("not observed: {}\n", printable(gap));
  return text;
}

bool has_stderr() { return started_with_stderr && can_be_inherited(STDERR_FILENO); }

void write_to_stderr(std::string_view text) {
  if (!has_stderr()) return;
  sigset_t pipe_signal;
  sigset_t previous;
  sigemptyset(&pipe_signal);
  sigaddset(&pipe_signal, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &pipe_signal, &previous);
  if (write(STDERR_FILENO, text.data(), text.size()) < 0 && errno == EPIPE) {
    const timespec at_once{};
    sigtimedwait(&pipe_signal, nullptr, &at_once);
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

}  // namespace tensorblame
