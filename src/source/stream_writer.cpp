#include "source/stream_writer.h"

#include <fcntl.h>
#include <fmt/format.h>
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

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

StreamWriter::StreamWriter(const std::filesystem::path& trace, Start start, Retention retention)
    : folder_(create_stream_folder(trace, start.launcher)), ops_(folder_, retention) {
  std::error_code ignored;
  start.pid = getpid();
  start.time = wall_time();
  start.directory = std::filesystem::current_path(ignored);
  start.host = host_name();
  start.last = retention.last;
  try {
    lock_.emplace(folder_ / "lock");  // Other hosts do not see a lock on a folder.
    append_to_journal(RecordType::start, encoder_.encode(start));
  } catch (const Error&) {
    std::filesystem::remove_all(folder_, ignored);
    throw;
  }
}

void StreamWriter::sync() {
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
    if (entry.is_regular_file()) fsync(File(entry.path(), O_RDONLY).descriptor());
  }
}

void StreamWriter::finish(const End& end) {
  ops_.close();
  append_to_journal(RecordType::end, encoder_.encode(end));
  journal_->trim();
  journal_.reset();
}

void StreamWriter::reject_oversized() const {
  throw Error(fmt::format("a record for {} is over {} bytes", folder_.string(), largest_payload));
}

void StreamWriter::append_to_journal(RecordType type, Bytes payload) {
  if (journal_ != nullptr && journal_->append(type, payload)) return;
  const std::size_t capacity = block_size << std::min<std::uint64_t>(journal_segments_ / 4, 4);
  journal_.reset();
  journal_ = std::make_unique<SegmentWriter>(segment_path(folder_, "journal", journal_segments_++),
                                             capacity);
  ops_.charge(capacity);
  journal_->append(type, payload);
}

void StreamWriter::write_new_symbols() {
  Symbols& symbols = Symbols::instance();
  // Sites are counted first, so that the names which they use are among those counted next.
  const std::uint32_t sites = symbols.site_count();
  const std::uint32_t names = symbols.name_count();
  while (names_written_ < names)
    append_to_journal(RecordType::name, encoder_.encode(symbols.name_with_id(++names_written_)));
  while (sites_written_ < sites)
    append_to_journal(RecordType::site, encoder_.encode(symbols.site_with_id(++sites_written_)));
}

}  // namespace tensorblame
