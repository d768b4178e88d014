#include "source/stream_writer.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>

#include "source/symbols.h"
#include "tensorblame/error.h"

namespace tensorblame {
namespace {

std::filesystem::path create_stream_folder(const std::filesystem::path& trace, bool launcher) {
  // Pids repeat over time and between hosts, and mkdir settles who gets a name.
  for (int attempt = 0;; ++attempt) {
    auto folder = trace / fmt::format("{}-{}-{}", launcher ? "run" : "process", getpid(), attempt);
    if (mkdir(folder.c_str(), 0777) == 0) return folder;
    if (errno != EEXIST) throw_system_error("create", folder);
  }
}

}  // namespace

std::int64_t wall_time() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

StreamWriter::StreamWriter(const std::filesystem::path& trace, Start start, std::uint64_t budget)
    : folder_(create_stream_folder(trace, start.launcher)),
      lock_(folder_, O_RDONLY | O_DIRECTORY),
      budget_(budget) {
  flock(lock_.descriptor(), LOCK_EX);
  std::error_code ignored;
  start.pid = getpid();
  start.time = wall_time();
  start.directory = std::filesystem::current_path(ignored);
  append(journal_, start);
}

void StreamWriter::set_flags(const Progress& flags) {
  progress_ = {flags.has_steps, flags.names_module_outputs, progress_.ops_dropped};
  write(progress_);
}

void StreamWriter::finish(const End& end) {
  append(journal_, end);
  for (Log* log : {&journal_, &ops_}) {
    if (log->segment != nullptr) log->segment->trim();
    log->segment.reset();
  }
}

void StreamWriter::reject_oversized() const {
  throw Error(fmt::format("a record for {} is over {} bytes", folder_.string(), largest_payload));
}

void StreamWriter::start_segment(Log& log) {
  // Segments start small, since most worker processes live briefly and never trim theirs.
  const std::size_t most = std::clamp<std::uint64_t>(budget_ / 16 / block_size * block_size,
                                                     block_size, largest_segment);
  const std::size_t capacity =
      std::min(block_size << std::min<std::uint64_t>(log.segments, 8), most);
  log.segment.reset();
  log.segment =
      std::make_unique<SegmentWriter>(segment_path(folder_, log.name, log.segments), capacity);
  if (&log == &ops_) {
    op_segments_.push_back({log.segments, capacity});
    op_bytes_ += capacity;
  }
  ++log.segments;
}

void StreamWriter::write_new_symbols() {
  Symbols& symbols = Symbols::instance();
  // Sites are counted first, so that the names which they use are among those counted next.
  const std::uint32_t sites = symbols.site_count();
  const std::uint32_t names = symbols.name_count();
  while (names_written_ < names) append(journal_, symbols.name_with_id(++names_written_));
  while (sites_written_ < sites) append(journal_, symbols.site_with_id(++sites_written_));
}

void StreamWriter::keep_within_budget() {
  // The first eighth of the budget keeps the start of the run.
  auto victim = op_segments_.begin();
  for (std::uint64_t kept = victim->bytes; kept <= budget_ / 8; kept += victim->bytes) ++victim;
  if (victim + 1 == op_segments_.end()) return;
  progress_.ops_dropped += victim->ops;
  write(progress_);
  std::filesystem::remove(segment_path(folder_, ops_.name, victim->number));
  op_bytes_ -= victim->bytes;
  op_segments_.erase(victim);
}

}  // namespace tensorblame
