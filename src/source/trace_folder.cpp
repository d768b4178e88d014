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

/// Creates a file, and leaves nothing behind if the disk has no room for its text.
void write_whole_file(const fs::path& path, std::string_view text) {
  try {
    write_new_file(path, text);
  } catch (const Error&) {
    if (std::error_code ignored; errno != EEXIST) fs::remove(path, ignored);
    throw;
  }
}

void create_home() {
  std::error_code error;
  fs::create_directory(home, error);
  if (error) throw_system_error("create", home, error.value());
  if (!fs::is_empty(home, error)) return;
  try {
    write_whole_file(fs::path(home) / ".gitignore", "*\n");
  } catch (const Error&) {
    // Another run has written it, or the disk is full, which the next write will report.
  }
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

bool is_in_home(const fs::path& folder) {
  std::error_code ignored;
  return fs::equivalent(folder.parent_path(), home, ignored);
}

}  // namespace

fs::path create_trace_folder(const std::optional<fs::path>& folder,
                             const std::function<bool(const fs::path&)>& may_join) {
  const fs::path chosen = folder ? *folder : unused_default_folder();
  std::error_code error;
  if (!fs::exists(chosen, error)) fs::create_directories(chosen, error);
  if (error) throw_system_error("create", chosen, error.value());
  const bool is_new = fs::is_directory(chosen, error) && fs::is_empty(chosen, error);
  if (error) throw_system_error("open", chosen, error.value());
  try {
    if (is_new) {
      write_whole_file(chosen / marker,
                       fmt::format("tensorblame trace, format {}\n", trace_version));
    }
  } catch (const Error&) {
    // Another node may have come first.
    if (!is_trace_folder(chosen)) abandon_trace_folder(chosen);
    if (!is_trace_folder(chosen) || !may_join || !may_join(chosen)) throw;
  }
  if (!is_new && !(is_trace_folder(chosen) && may_join && may_join(chosen))) {
    throw FolderTaken(fmt::format(
        "{} already exists, and a trace never replaces anything: remove it or name another "
        "folder{}",
        chosen.string(),
        is_trace_folder(chosen) ? ", or add to it with --append (append=True in Python)" : ""));
  }
  return fs::canonical(chosen);
}

void abandon_trace_folder(const fs::path& folder) {
  std::error_code ignored;
  if (std::ranges::distance(fs::directory_iterator(folder, ignored)) == 1)
    fs::remove(folder / marker, ignored);
  if (is_in_home(folder)) fs::remove(folder, ignored);  // Only if it is empty.
}

fs::path set_latest_trace(const fs::path& folder) {
  const fs::path latest = fs::path(home) / "latest";
  std::error_code error;
  fs::path before = fs::read_symlink(latest, error);
  if (folder.empty()) {
    fs::remove(latest, error);
    return before;
  }
  try {
    create_home();
  } catch (const Error&) {
    return before;
  }
  const fs::path fresh = fs::path(home) / fmt::format("latest.{}", getpid());
  fs::create_directory_symlink(is_in_home(folder) ? folder.filename() : folder, fresh, error);
  if (!error) fs::rename(fresh, latest, error);
  return before;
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

void leave_notice(const fs::path& folder, std::string_view text, pid_t process) noexcept {
  try {
    write_new_file(folder / fmt::format("notice-{}", process), text);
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
