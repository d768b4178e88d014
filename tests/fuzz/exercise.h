// Puts untrusted bytes through every parser, and through all that reads what they give.
//
// An input is a folder: files with "<FILE>" between them, each starting with a line that names it.
// In a file whose records have checksums, "<RECORD>" parts the payloads, and the framing is added
// here.
#pragma once

#include <fstream>

#include "analysis/blame/stored.h"
#include "analysis/diff/bounds.h"
#include "export/export.h"
#include "export/repro.h"
#include "formats/open.h"
#include "formats/tfdbg2/records.h"
#include "report/diff_report.h"
#include "report/hit_report.h"
#include "report/stats_report.h"
#include "report/verdict_report.h"
#include "source/segment.h"
#include "view/snapshot.h"

namespace tensorblame::fuzz {

inline std::vector<std::string_view> parts_of(std::string_view text, std::string_view separator) {
  std::vector<std::string_view> parts;
  for (std::size_t at = 0; (at = text.find(separator)) != text.npos;
       text.remove_prefix(at + separator.size()))
    parts.push_back(text.substr(0, at));
  parts.push_back(text);
  return parts;
}

/// A refusal is as good as an answer. Any other exception is a finding.
inline void attempt(const std::function<void()>& use) {
  try {
    use();
  } catch (const Error&) {
  }
}

inline void write_file(const std::filesystem::path& path, std::string_view contents) {
  const std::string name = path.filename();
  if (name.starts_with("journal-") || name.starts_with("ops-") || name.starts_with("history-")) {
    SegmentWriter segment(path, block_size);
    for (const std::string_view record : parts_of(contents, "<RECORD>")) {
      if (!record.empty() && record.size() < largest_payload)
        segment.append(static_cast<RecordType>(record[0]),
                       std::as_bytes(std::span(record.substr(1))));
    }
    return segment.trim();
  }
  std::ofstream file(path);
  if (!name.starts_with("tfdbg_events.")) return void(file << contents);
  for (const std::string_view record : parts_of(contents, "<RECORD>")) file << frame_record(record);
}

inline void use_source(const std::filesystem::path& path) {
  const std::unique_ptr<Source> source = open_source(path);
  bool is_small = true;
  source->for_each([&](Item& item) {
    // A few bytes can rightly describe billions of elements, as a broadcast or sparse tensor does.
    is_small &= item.values == nullptr || element_count(item.shape) < 1 << 16;
    if (is_small && item.values != nullptr) attempt([&] { item.values->load().to_dense(); });
  });
  if (!is_small) return;
  attempt([&] { write_stats(*source, {}, [](std::string_view) {}); });
  attempt([&] {
    const Verdict verdict = make_verdict(*source);
    verdict_text(verdict);
    verdict_json(verdict);
    write_repro(verdict, path.parent_path() / "repro.py");
  });
  view::Snapshot snapshot(open_source(path));
  snapshot.read({});
  attempt([&] {
    for (view::Query query : snapshot.questions_to_embed(true)) {
      JsonWriter json;
      if (query.topic != "overview") attempt([&] { snapshot.answer(json, query); });
    }
  });
  if (source->trace() != nullptr)
    attempt([&] { diff_text(diff(*source, *source, {}), DiffRows::all); });
}

inline void use_text(std::string_view kind, const std::filesystem::path& file,
                     std::string_view text) {
  const std::array<float, 24> values{1, -2, NAN, 0, INFINITY, 7};
  const Tensor tensor = Tensor::copy_of(View(values.data(), {2, 3, 4}));
  if (kind == "slice") return void(apply_slice(tensor, text).summary());
  if (kind == "tolerances") return void(read_tolerances(file));
  Item item = item_of("blocks.0.weight", tensor);
  std::vector<Item> items{item, item};
  items[1].step = 1;
  check_text(check(*source_of(items), Rule::parse_file(file)), true);
}

/// `folder` is emptied first.
inline void exercise(std::string_view input, const std::filesystem::path& folder) {
  remove_all(folder);
  std::vector<std::filesystem::path> files;
  for (const std::string_view part : parts_of(input, "<FILE>")) {
    const std::string_view name = part.substr(0, part.find('\n'));
    const auto is_plain = [](char c) { return c > ' ' && c <= 'z'; };
    if (name.empty() || name == part || name.size() > 200 || name.starts_with('/') ||
        name.find("..") != name.npos || !std::ranges::all_of(name, is_plain))
      return;
    const std::filesystem::path& path = files.emplace_back(folder / "input" / name);
    const std::string_view contents = part.substr(name.size() + 1);
    std::error_code ignored;
    create_directories(path.parent_path(), ignored);
    attempt([&] { write_file(path, contents); });
    if (name == "slice" || name == "rules" || name == "tolerances")
      return attempt([&] { use_text(name, path, contents); });
  }
  attempt([&] { use_source(files.size() == 1 ? files.front() : folder / "input"); });
}

}  // namespace tensorblame::fuzz
