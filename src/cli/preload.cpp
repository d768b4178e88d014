#include "cli/preload.h"

#include <cstdlib>
#include <filesystem>
#include <string>

#include "report/text.h"

namespace tensorblame::cli {
namespace {

constexpr const char* adapter_name = "libtensorblame_ggml.so";

/// It lies beside this program in a build, and in `lib` once installed: a prefix's or a wheel's.
std::filesystem::path adapter_folder() {
  std::error_code error;
  const auto here = std::filesystem::read_symlink("/proc/self/exe", error).parent_path();
  const auto prefix = here.parent_path();
  const std::string packages = "python" TENSORBLAME_PYTHON_VERSION;
  for (const auto& folder :
       {here, prefix / "lib", prefix / "lib" / packages / "site-packages/tensorblame/lib",
        prefix / "lib64" / packages / "site-packages/tensorblame/lib",
        prefix / "lib" / packages / "dist-packages/tensorblame/lib", prefix / "tensorblame/lib"}) {
    if (exists(folder / adapter_name, error)) return folder;
  }
  return {};
}

void append_to(const char* variable, const std::string& entry) {
  const char* others = std::getenv(variable);
  const bool has_others = others != nullptr && *others != '\0';
  setenv(variable, (has_others ? others + (":" + entry) : entry).c_str(), 1);
}

}  // namespace

void preload_ggml_adapter() {
  const std::string folder = adapter_folder();
  if (folder.empty() || folder.contains(':')) {
    return write_to_stderr(std::string("tensorblame: ggml will not be recorded, since ") +
                           adapter_name +
                           " is not in this installation, or has a colon in its path\n");
  }
  // LD_PRELOAD is split at spaces, and the search path is not.
  const bool has_space = folder.contains(' ');
  if (has_space) append_to("LD_LIBRARY_PATH", folder);
  append_to("LD_PRELOAD", has_space ? adapter_name : folder + "/" + adapter_name);
  // AddressSanitizer would refuse to start after any other library.
  append_to("ASAN_OPTIONS", "verify_asan_link_order=0");
}

}  // namespace tensorblame::cli
