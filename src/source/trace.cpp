#include "source/trace.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <algorithm>
#include <set>

#include "source/file.h"
#include "source/segment.h"
#include "source/trace_folder.h"

namespace tensorblame {
namespace {

bool is_stream(const std::filesystem::directory_entry& entry, std::string_view prefix) {
  return entry.path().filename().string().starts_with(prefix) && !is_link(entry) &&
         entry.is_directory();
}

/// A trace may come from anyone, so no link in it is followed. Our own writers make none.
std::optional<std::filesystem::path> first_link_in(const std::filesystem::path& trace) {
  for (const auto& entry : std::filesystem::directory_iterator(trace)) {
    if (is_link(entry)) return entry.path();
    if (!is_stream(entry, "process-") && !is_stream(entry, "run-")) continue;
    for (const auto& file : std::filesystem::directory_iterator(entry)) {
      if (is_link(file)) return file.path();
    }
  }
  return std::nullopt;
}

bool has_live_writer(const std::filesystem::path& folder) {
  if (!is_regular_file(symlink_status(folder / "lock"))) return false;
  const File lock(folder / "lock", O_RDONLY);
  return flock(lock.descriptor(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

template <class Record>
void store_by_id(auto& table, Decoder& decoder) {
  auto record = decoder.decode<Record>();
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
    case RecordType::hit: stream.hits.push_back(decoder.decode<Hit>()); break;
    case RecordType::membership: {
      const auto membership = decoder.decode<Membership>();
      stream.groups[membership.group] = membership;
      break;
    }
    case RecordType::evidence: {
      auto evidence = decoder.decode<Evidence>();
      std::erase_if(evidence.run_up, [](const Trend& trend) { return trend.points.size() < 2; });
      stream.evidence.emplace(evidence.op_index, std::move(evidence));
      break;
    }
    default: break;  // A later release's addition.
  }
}

/// Empty if a live writer has just dropped it.
std::optional<SegmentReader> open_segment(const Stream& stream, const SegmentName& name) {
  const auto path = segment_path(stream.folder, name.log, name.number);
  try {
    return SegmentReader(path);
  } catch (const Error&) {
    if (stream.running && !exists(path)) return std::nullopt;
    throw;
  }
}

/// Reads two blocks or so, however long the run.
void read_tail(Stream& stream, std::span<const SegmentName> segments) {
  std::uint64_t last_index = 0;
  stream.ops_dropped = stream.progress.ops_dropped;
  const RecordVisitor visit = [&](RecordType type, Bytes payload) {
    Decoder decoder(payload, stream.symbols);
    const auto note = [&](const auto& record) {
      last_index = std::max(last_index, record.index);
      stream.last_step = std::max(stream.last_step, record.step);
    };
    if (type == RecordType::op) note(decoder.decode<StoredOp>());
    if (type == RecordType::tensor) note(decoder.decode<StoredTensor>());
    if (type == RecordType::tally)
      stream.ops_dropped = std::max(stream.ops_dropped, decoder.decode<Tally>().ops_dropped);
  };
  for (std::size_t i = segments.size(); i-- > 0 && last_index == 0;) {
    auto reader = segments[i].log == "ops" ? open_segment(stream, segments[i]) : std::nullopt;
    if (!reader) continue;
    std::size_t block = reader->used_blocks();
    while (block > 0 && last_index == 0) reader->read_block(--block, visit);
    if (block == 0) continue;
    reader->read_block(0, [&](RecordType type, Bytes payload) {
      if (type == RecordType::tally) visit(type, payload);
    });
  }
  stream.ops = last_index - std::min(last_index, stream.start.ops_before);
  if (stream.start.last > 0 && stream.ops > stream.start.last)
    stream.ops_dropped = std::max(stream.ops_dropped, stream.ops - stream.start.last);
}

std::unique_ptr<Stream> read_stream(const std::filesystem::path& folder) {
  auto stream = std::make_unique<Stream>();
  stream->folder = folder;
  stream->running = has_live_writer(folder);
  const auto segments = list_segments(folder);
  std::vector<SegmentName> journal;
  std::ranges::copy_if(segments, std::back_inserter(journal),
                       [](const SegmentName& name) { return name.log == "journal"; });
  for (const SegmentName& name : journal) {
    stream->damaged_blocks +=
        SegmentReader(segment_path(folder, name.log, name.number))
            .read_all(stream->running && name == journal.back(), [&](auto type, auto payload) {
              read_journal_record(*stream, type, payload);
            });
  }
  // A journal never drops a segment, so a hole in the numbers is a lost file.
  const bool has_hole = journal.empty() ? !stream->running && !segments.empty()
                                        : journal.back().number + 1 != journal.size();
  if (has_hole) ++stream->damaged_blocks;
  if (stream->progress.rank >= 0) stream->start.rank = stream->progress.rank;
  for (Hit& hit : stream->hits) hit.rank = stream->start.rank;
  read_tail(*stream, segments);
  return stream;
}

/// A rank's processes follow one another. Its data loaders are in no group, and count for nothing.
void number_attempts(std::span<std::unique_ptr<Stream>> streams) {
  std::map<std::int64_t, std::int64_t> lives;
  for (const auto& stream : streams) {
    std::int64_t& so_far = lives[stream->start.rank];
    if (!stream->groups.empty()) ++so_far;
    stream->attempt = std::max<std::int64_t>(so_far - 1, 0);
  }
  for (const auto& stream : streams) stream->attempts = lives[stream->start.rank];
}

}  // namespace

std::int64_t Stream::for_each_op(const OpVisitors& visit) const {
  std::vector<SegmentName> segments = list_segments(folder);
  std::erase_if(segments, [](auto& name) { return name.log != "ops" && name.log != "history"; });
  const std::uint64_t first_wanted =
      start.last > 0 && ops > start.last ? start.ops_before + ops - start.last + 1 : 0;
  // A writer that is killed while it moves records to the history leaves them in both places.
  std::uint64_t end_of_history = 0;
  std::int64_t damaged = 0;
  for (const SegmentName& name : segments) {
    const bool is_history = name.log == "history";
    const auto visit_record = [&](RecordType type, Bytes payload) {
      const auto offer = [&]<class Record>(const std::function<void(const Record&)>& visitor) {
        if (type != record_type<Record> || !visitor) return;
        const auto record = Decoder(payload, symbols).decode<Record>();
        const bool is_repeat = type == RecordType::tensor && record.index < end_of_history;
        if (is_history) end_of_history = record.index + 1;
        if (record.index >= first_wanted && !is_repeat) visitor(record);
      };
      offer(visit.op);
      offer(visit.tensor);
      offer(visit.kept);
      offer(visit.call);
    };
    if (auto reader = open_segment(*this, name))
      damaged += reader->read_all(running && (is_history || name == segments.back()), visit_record);
  }
  return damaged;
}

Trace Trace::open(std::span<const std::filesystem::path> folders) {
  Trace trace;
  std::vector<std::unique_ptr<Stream>> streams;
  std::set<std::filesystem::path> seen;
  for (const std::filesystem::path& folder : folders) {
    require_trace_folder(folder);
    if (!seen.insert(canonical(folder)).second) continue;
    if (const auto link = first_link_in(folder)) {
      trace.notices.push_back(fmt::format(
          "what {} and any other symbolic links point to, since that could be any file of yours. "
          "If you made them, copy the trace with `cp -rL`",
          link->lexically_relative(folder).string()));
    }
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      const std::string name = entry.path().filename();
      if (is_stream(entry, "process-") || is_stream(entry, "run-")) {
        streams.push_back(read_stream(entry.path()));
      } else if (name.starts_with("notice-") && !is_link(entry)) {
        const std::string text = read_file(entry.path(), 1 << 20);
        trace.notices.push_back(text.empty() ? "a process, after the disk filled up" : text);
      }
    }
  }
  std::ranges::sort(streams, {}, [](const auto& stream) {
    return std::tie(stream->start.rank, stream->start.time, stream->folder);
  });
  number_attempts(streams);
  std::ranges::move(streams, std::back_inserter(trace.streams));
  std::ranges::sort(trace.notices);
  const auto repeats = std::ranges::unique(trace.notices);
  trace.notices.erase(repeats.begin(), repeats.end());
  return trace;
}

std::vector<std::unique_ptr<Stream>> read_launches(const std::filesystem::path& folder) {
  std::vector<std::unique_ptr<Stream>> launches;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (is_stream(entry, "run-")) launches.push_back(read_stream(entry.path()));
  }
  return launches;
}

}  // namespace tensorblame
