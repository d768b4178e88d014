#include "tensorblame/record.h"

#include "record/launch.h"
#include "report/text.h"

namespace tensorblame {

ScopedRecording::ScopedRecording(const std::filesystem::path& folder, recorder::Settings settings)
    : launch_(std::make_unique<Launch>(folder, std::move(settings), std::vector<std::string>())) {
  recorder::start(launch_->settings());
}

ScopedRecording::~ScopedRecording() {
  try {
    finish();
  } catch (const std::exception& error) {
    write_to_stderr("tensorblame: " + printable(error.what()) + "\n");
  }
}

void ScopedRecording::flush() const {
  if (launch_ != nullptr) recorder::flush();
}

int ScopedRecording::finish() {
  if (const std::unique_ptr<Launch> launch = std::move(launch_)) {
    recorder::finish(launch->settings().trace);
    status_ = launch->finish({});
  }
  return status_;
}

}  // namespace tensorblame
