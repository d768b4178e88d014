// The JSON trace events that Perfetto and chrome://tracing open: a slice for each op's output.
#include "export/export.h"
#include "export/output.h"
#include "report/columns.h"

namespace tensorblame {

std::uint64_t write_perfetto(const Source& source, const std::filesystem::path& path) {
  OutputFile file(path);
  JsonWriter json;
  std::uint64_t events = 0;
  std::int64_t origin = 0;
  double latest = 0;
  const auto add = [&](Item& item) {
    if (!item.skipped.empty()) return;
    const bool is_bad = item.summarize().non_finite() > 0;
    if (origin == 0) origin = item.start;
    // Microseconds. A tensor with no time of its own comes just after the one before.
    latest = item.start > 0 ? std::max(static_cast<double>(item.start - origin) / 1e3, 0.0)
                            : latest + 0.001;
    json.object([&] {
      json.field("name", item.name);
      json.field("cat", is_bad ? "non-finite" : name(item.role));
      json.field("ph", item.duration > 0 ? "X" : "i");
      json.field("ts", latest);
      if (item.duration > 0) json.field("dur", static_cast<double>(item.duration) / 1e3);
      if (is_bad) json.field("cname", "terrible");
      json.field("pid", std::max<std::int64_t>(item.rank, 0));
      json.field("tid", item.thread);
      json.key("args").object([&] { write_columns(json, item); });
    });
    ++events;
    if (json.size() > 1 << 20) file.write(json.take());
  };
  json.object([&] { json.key("traceEvents").array([&] { source.for_each(add); }); });
  file.write(json.str());
  file.close();
  return events;
}

}  // namespace tensorblame
