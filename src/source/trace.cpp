#include "source/trace.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>

#include "source/file.h"
#include "source/segment.h"
#include "source/trace_folder.h"

namespace tensorblame {
namespace {

bool has_live_writer(const std::filesystem::path& folder) {
  const File lock(folder, O_RDONLY | O_DIRECTORY);
  return flock(lock.descriptor(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

template <class Record>
void store_by_id(auto& table, Decoder& decoder) {
  auto record = decoder.decode<Record>();
  if constexpr (std::is_same_v<Record, Finding>) {
    if (record.path.empty()) throw Error("a finding has no birth");
  }
  const std::uint32_t id = record.id;
  table[id] = std::move(record);
}

void read_journal_record(Stream& stream, RecordType type, std::span<const std::byte> payload) {
  Decoder decoder(payload, stream.symbols);
  switch (type) {
    case RecordType::start: stream.start = decoder.decode<Start>(); break;
    case RecordType::progress: stream.progress = decoder.decode<Progress>(); break;
    case RecordType::end: stream.end = decoder.decode<End>(); break;
    case RecordType::name: store_by_id<Name>(stream.symbols.names, decoder); break;
    case RecordType::site: store_by_id<Site>(stream.symbols.sites, decoder); break;
    case RecordType::finding: store_by_id<Finding>(stream.findings, decoder); break;
    case RecordType::gap: store_by_id<Gap>(stream.gaps, decoder); break;
    case RecordType::handoff: stream.handoffs.push_back(decoder.decode<Handoff>()); break;
    case RecordType::rule: store_by_id<RuleStatus>(stream.rules, decoder); break;
    case RecordType::hit:
      stream.hits.emplace_back(decoder.decode<Hit>()).rank = stream.start.rank;
      break;
    default: break;  // A later release's addition.
  }
}

std::unique_ptr<Stream> read_stream(const std::filesystem::path& folder) {
  auto stream = std::make_unique<Stream>();
  stream->folder = folder;
  stream->running = has_live_writer(folder);
  const auto numbers = list_segments(folder, "journal");
  for (const std::uint64_t number : numbers) {
    stream->damaged_blocks += read_segment(
        segment_path(folder, "journal", number), stream->running && number == numbers.back(),
        [&](auto type, auto payload) { read_journal_record(*stream, type, payload); });
  }
  // A journal never drops a segment, so a hole in the numbers is a lost file.
  const bool has_hole = numbers.empty() ? !stream->running && !list_segments(folder, "ops").empty()
                                        : numbers.back() + 1 != numbers.size();
  if (has_hole) ++stream->damaged_blocks;
  return stream;
}

std::int64_t read_ops(const Stream& stream, std::uint64_t number, bool last,
                      const OpVisitors& visit) {
  const auto path = segment_path(stream.folder, "ops", number);
  const auto visit_record = [&](RecordType type, std::span<const std::byte> payload) {
    const auto offer = [&]<class Record>(const std::function<void(const Record&)>& visitor) {
      if (type == record_type<Record> && visitor)
        visitor(Decoder(payload, stream.symbols).decode<Record>());
    };
    offer(visit.op);
    offer(visit.tensor);
    offer(visit.kept);
    offer(visit.call);
  };
  try {
    return read_segment(path, stream.running && last, visit_record);
  } catch (const Error&) {
    if (stream.running && !exists(path)) return 0;  // The writer has just dropped it.
    throw;
  }
}

}  // namespace

std::uint64_t Stream::count_ops() const {
  const auto numbers = list_segments(folder, "ops");
  std::uint64_t last_index = 0;
  for (std::size_t i = numbers.size(); i-- > 0 && last_index == 0;) {
    const auto note = [&](const auto& record) { last_index = std::max(last_index, record.index); };
    read_ops(*this, numbers[i], i + 1 == numbers.size(), {note, note});
  }
  return last_index - std::min(last_index, start.ops_before);
}

std::int64_t Stream::for_each_op(const OpVisitors& visit) const {
  const auto numbers = list_segments(folder, "ops");
  std::int64_t damaged = 0;
  for (const std::uint64_t number : numbers) {
    damaged += read_ops(*this, number, number == numbers.back(), visit);
  }
  return damaged;
}

Trace Trace::open(const std::filesystem::path& folder) {
  require_trace_folder(folder);
  Trace trace{folder};
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("process-") || name.starts_with("run-")) {
      trace.streams.push_back(read_stream(entry.path()));
    } else if (name.starts_with("notice-")) {
      const std::string text = read_file(entry.path(), 1 << 20);
      trace.notices.push_back(text.empty() ? "a process, after the disk filled up" : text);
    }
  }
  std::ranges::sort(trace.streams, {}, [](const auto& stream) {
    return std::pair(stream->start.time, stream->folder);
  });
  std::ranges::sort(trace.notices);
  const auto repeats = std::ranges::unique(trace.notices);
  trace.notices.erase(repeats.begin(), repeats.end());
  return trace;
}

}  // namespace tensorblame
