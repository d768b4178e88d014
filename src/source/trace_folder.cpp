#include "source/trace_folder.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <unistd.h>

#include <ctime>

#include "source/file.h"
#include "source/records.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view marker = "TENSORBLAME";
constexpr std::string_view home = ".tensorblame";

/// Failures are left for whoever writes there next to report.
void create_home() {
  std::error_code error;
  if (fs::create_directory(home, error)) write_new_file(fs::path(home) / ".gitignore", "*\n");
}

fs::path unused_default_folder() {
  create_home();
  const std::time_t seconds = std::time(nullptr);
  std::tm local{};
  localtime_r(&seconds, &local);
  const std::string stamp = fmt::format("{:%Y%m%d-%H%M%S}", local);
  for (int attempt = 1;; ++attempt) {
    fs::path folder =
        fs::path(home) / (attempt == 1 ? stamp : fmt::format("{}-{}", stamp, attempt));
    std::error_code error;
    if (fs::create_directory(folder, error)) return folder;
    if (error) throw_system_error("create", folder, error.value());
  }
}

/// A working directory that cannot be written only means that `why` needs the trace's path.
void point_latest_at(const fs::path& folder, bool in_home) {
  create_home();
  const fs::path fresh = fs::path(home) / fmt::format("latest.{}", getpid());
  std::error_code error;
  fs::create_directory_symlink(in_home ? folder.filename() : folder, fresh, error);
  if (!error) fs::rename(fresh, fs::path(home) / "latest", error);
}

}  // namespace

fs::path create_trace_folder(const std::optional<fs::path>& folder,
                             const std::function<bool(const fs::path&)>& may_join) {
  const fs::path chosen = folder ? *folder : unused_default_folder();
  std::error_code error;
  if (!fs::exists(chosen, error)) fs::create_directories(chosen, error);
  if (error) throw_system_error("create", chosen, error.value());
  const bool is_new = fs::is_directory(chosen) && fs::is_empty(chosen);
  try {
    if (is_new)
      write_new_file(chosen / marker, fmt::format("tensorblame trace, format {}\n", trace_version));
  } catch (const Error&) {
    // Another node may have come first.
    if (!is_trace_folder(chosen) || !may_join || !may_join(chosen)) throw;
  }
  if (!is_new && !(is_trace_folder(chosen) && may_join && may_join(chosen))) {
    throw Error(fmt::format(
        "{} already exists, and a trace never replaces anything: remove it or name another "
        "folder{}",
        chosen.string(),
        is_trace_folder(chosen) ? ", or add to it with --append (append=True in Python)" : ""));
  }
  fs::path absolute = fs::canonical(chosen);
  point_latest_at(absolute, !folder);
  return absolute;
}

void abandon_trace_folder(const fs::path& folder) {
  if (std::ranges::distance(fs::directory_iterator(folder)) == 1) fs::remove(folder / marker);
}

fs::path latest_trace_folder() {
  std::error_code error;
  const fs::path target = fs::read_symlink(fs::path(home) / "latest", error);
  if (error) {
    throw Error(
        "no run was recorded from this directory: name a trace, or make one with "
        "`tensorblame run -- COMMAND`");
  }
  return home / target;
}

void leave_notice(const fs::path& folder, std::string_view text) noexcept {
  try {
    write_new_file(folder / fmt::format("notice-{}", getpid()), text);
  } catch (const std::exception&) {
    // On a full disk the file stays empty, which the reader understands.
  }
}

bool is_trace_folder(const fs::path& folder) {
  std::error_code error;
  return fs::is_regular_file(folder / marker, error);
}

void require_trace_folder(const fs::path& folder) {
  if (is_trace_folder(folder)) return;
  std::error_code error;
  if (!fs::exists(folder, error))
    throw_system_error("open", folder, error ? error.value() : ENOENT);
  if (fs::is_symlink(folder / "latest", error)) {
    throw Error(
        fmt::format("{0} holds several runs: name one, such as {0}/latest", folder.string()));
  }
  throw Error(fmt::format("{} is not a trace: a trace is a folder with a file named {} in it",
                          folder.string(), marker));
}

}  // namespace tensorblame
