#include "export/stage_writer.h"

#include <fmt/format.h>

#include "export/output.h"
#include "formats/input.h"
#include "report/json.h"
#include "source/file.h"

namespace tensorblame {
namespace fs = std::filesystem;
namespace {

std::string sidecar(std::string_view name, std::string_view stage, const Dims& shape,
                    const Summary& s, std::int64_t order) {
  JsonWriter json;
  json.object([&] {
    json.field("name", name);
    if (!stage.empty()) json.field("stage", stage);
    json.field("shape", shape);
    json.field("dtype", "f32");
    json.field("layout", "row-major");
    // As the format's first writer has it: a statistic that NaN or Inf would spoil is null.
    json.field("min", only_if(s.finite() > 0 && s.neg_inf == 0, s.min));
    json.field("max", only_if(s.finite() > 0 && s.pos_inf == 0, s.max));
    json.field("mean", only_if(s.finite() > 0 && s.non_finite() == 0, s.mean));
    json.key("source").object([&] { json.field("kind", "cpp"); });
    json.field("order", order);
    json.field("nan", s.nan);
    json.field("pos_inf", s.pos_inf);
    json.field("neg_inf", s.neg_inf);
  });
  return json.str();
}

/// The first free name, by doubling and then halving, since a loop may repeat one name many times.
std::string free_name(const fs::path& folder, std::string_view name) {
  const auto numbered = [&](std::int64_t n) {
    return n == 0 ? std::string(name) : fmt::format("{}#{}", name, n);
  };
  const auto is_taken = [&](std::int64_t n) {
    return exists(folder / (numbered(n) + ".f32")) || exists(folder / (numbered(n) + ".json"));
  };
  std::int64_t free = 0;
  while (is_taken(free)) free = 2 * free + 1;
  for (std::int64_t step = (free + 1) / 4; step > 0; step /= 2) {
    if (!is_taken(free - step)) free -= step;
  }
  return numbered(free);
}

}  // namespace

StageWriter::StageWriter(fs::path folder) : folder_(std::move(folder)) {
  std::error_code error;
  fs::create_directories(folder_, error);
  if (error) throw_system_error("create", folder_, error.value());
  order_ = std::ranges::count(list_folder(folder_), ".f32", &fs::path::extension);
}

void StageWriter::write(std::string_view name, std::string_view stage, const Dims& shape,
                        const Values& values) {
  if (name.empty() || std::ranges::any_of(name, is_forbidden_in_stage_name)) {
    throw Error(fmt::format(
        "cannot dump \"{}\": a name must not be empty, or hold a slash or a control character",
        name));
  }
  const std::int64_t order = order_++;
  const Staging staging(folder_ / "dump", true);
  OutputFile payload(staging.path());
  Summary summary;
  for_each_chunk(values, true, [&](std::string_view bytes) {
    summary.append(summarize(View(bytes.data(), DType::float32, {std::ssize(bytes) / 4})));
    payload.write(bytes);
  });
  payload.close();

  // Creating the sidecar claims the name. It is not a dump until its payload is beside it.
  for (;;) {
    const std::string stem = free_name(folder_, name);
    const fs::path sidecar_path = folder_ / (stem + ".json");
    try {
      write_new_file(sidecar_path, sidecar(name, stage, shape, summary, order));
    } catch (const Error&) {
      if (errno == EEXIST) continue;
      throw;
    }
    return fs::rename(staging.path(), folder_ / (stem + ".f32"));
  }
}

}  // namespace tensorblame
