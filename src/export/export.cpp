#include "export/export.h"

#include <fmt/format.h>

#include <unordered_map>
#include <unordered_set>

#include "export/output.h"
#include "export/stage_writer.h"
#include "formats/input.h"
#include "tensor/words.h"

namespace tensorblame {
namespace {

/// Why a format cannot hold an item, or nothing.
std::string obstacle(const Item& item, std::string_view format) {
  if (!item.skipped.empty()) return item.skipped;
  if (item.values == nullptr) return "the source has only its summary";
  const bool fits = format == "stage"         ? false
                    : format == "safetensors" ? item.dtype == DType::complex64
                                              : itemsize(item.dtype) >= 8;
  return is_complex(item.dtype) && !fits ? fmt::format("{} has no {}", format, name(item.dtype))
                                         : "";
}

std::vector<Item> items_with_values(const Source& source, std::string_view format,
                                    Skipped& skipped) {
  std::vector<Item> items;
  std::unordered_map<std::string, int> uses;
  source.for_each([&](Item& item) {
    if (std::string reason = obstacle(item, format); !reason.empty())
      return void(skipped.emplace_back(item.name, std::move(reason)));
    ++uses[item.name];
    items.push_back(std::move(item));
  });
  std::unordered_set<std::string> taken{"__metadata__"};
  for (Item& item : items) {
    if (uses[item.name] > 1 && item.rank >= 0)
      item.name = fmt::format("rank{}.{}", item.rank, std::exchange(item.name, {}));
    if (uses[item.name] != 1 && item.step >= 0) item.name += fmt::format("@{}", item.step);
    if (format == "stage") std::ranges::replace_if(item.name, is_forbidden_in_stage_name, '_');
    const std::string plain = item.name;
    for (int& repeat = uses[plain + "#"]; !taken.insert(item.name).second;)
      item.name = fmt::format("{}#{}", plain, ++repeat);
  }
  return items;
}

bool is_part_of_export(const std::filesystem::directory_entry& entry, std::string_view format) {
  std::filesystem::path path = entry;
  const std::string name = path.filename();
  if (entry.is_directory()) return format == "parquet" && name.starts_with("rank=");
  if (format == "parquet") return name.starts_with("part-") && name.ends_with(".parquet");
  if (format == "tfdbg2") return name.starts_with("tfdbg_events.");
  return is_one_of(path.extension().string(), ".f32 .json") &&
         exists(path.replace_extension(".f32"));
}

/// Replacing is for an earlier export, and never for the source or a folder of other things.
void check_replaceable(const std::filesystem::path& target, std::string_view format) {
  const auto check_file = [&](const std::filesystem::path& file) {
    if (InputFile::was_opened(file))
      throw Error(file.string() + " is part of the source, and is never replaced");
  };
  if (!is_directory(target)) return check_file(target);
  if (!is_one_of(format, "stage tfdbg2 parquet"))
    throw Error(fmt::format("{} is a folder: name the {} file to write", target.string(), format));
  for (const auto& found : std::filesystem::recursive_directory_iterator(target)) {
    check_file(found);
    if (const std::string entry = found.path().filename(); !is_part_of_export(found, format)) {
      throw Error(
          fmt::format("{} holds {}, which is not part of a {} export, so it is never replaced",
                      target.string(), entry, format));
    }
  }
}

}  // namespace

ExportResult export_source(const Source& source, std::string_view format,
                           const std::filesystem::path& target, bool replace) {
  check_replaceable(target, format);
  Staging staging(target, replace);
  ExportResult result;
  if (is_one_of(format, "tfdbg2 parquet perfetto")) {
    const auto write = format == "tfdbg2"    ? write_tfdbg2
                       : format == "parquet" ? write_parquet
                                             : write_perfetto;
    result.tensors = write(source, staging.path());
  } else {
    std::vector<Item> items = items_with_values(source, format, result.skipped);
    result.tensors = items.size();
    if (format == "npz") write_npz(items, staging.path());
    if (format == "safetensors") write_safetensors(items, staging.path());
    if (format == "stage") {
      StageWriter writer(staging.path());
      for (const Item& item : items) writer.write(item.name, item.op, item.shape, *item.values);
    }
  }
  if (result.tensors == 0) {
    throw Error(fmt::format("there is no tensor to export as {}{}", format,
                            result.skipped.empty() ? "" : ": " + result.skipped[0].second));
  }
  check_replaceable(target, format);  // Again, since some files are opened only when read.
  staging.commit();
  return result;
}

}  // namespace tensorblame
