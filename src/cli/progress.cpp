#include "cli/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include "report/text.h"
#include "tensorblame/event.h"

namespace tensorblame::cli {
namespace {

bool is_showing = false;

class Watched : public Source {
 public:
  explicit Watched(std::unique_ptr<Source> inner) : inner_(std::move(inner)) {}

  std::vector<std::string> for_each(const std::function<void(Item&)>& visit) const override {
    constexpr std::int64_t tenth_of_a_second = 100'000'000;
    const std::size_t total = inner_->size();
    std::size_t done = 0;
    std::int64_t next_update = now() + 3 * tenth_of_a_second;
    auto gaps = inner_->for_each([&](Item& item) {
      visit(item);
      ++done;
      if (now() < next_update) return;
      next_update = now() + tenth_of_a_second;
      is_showing = true;
      write_to_stderr(total > 0 ? fmt::format("\r[{:<30}] {} of {}",
                                              std::string(30 * done / total, '='), done, total)
                                : "\r" + counted(done, "tensor"));
    });
    clear_progress();
    return gaps;
  }

  std::shared_ptr<const Trace> trace() const override { return inner_->trace(); }

 private:
  std::unique_ptr<Source> inner_;
};

}  // namespace

std::unique_ptr<Source> with_progress(std::unique_ptr<Source> source) {
  if (isatty(STDERR_FILENO) == 0) return source;
  return std::make_unique<Watched>(std::move(source));
}

void clear_progress() {
  if (std::exchange(is_showing, false)) write_to_stderr("\r\x1b[K");
}

}  // namespace tensorblame::cli
