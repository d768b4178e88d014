// Stage dumps: a folder of NAME.f32, each with a NAME.json beside it.
#include <algorithm>

#include "formats/json_input.h"
#include "formats/readers.h"
#include "tensor/words.h"

namespace tensorblame {

void read_stage_dumps(std::span<const std::filesystem::path> payloads, Items& items) {
  // Other writers do not record the order of execution, and the files' times are the next best.
  std::vector<std::tuple<std::int64_t, std::filesystem::file_time_type, std::size_t>> order;
  Items found;
  for (const std::filesystem::path& payload : payloads) {
    const std::string name = payload.stem();
    const auto sidecar_path = std::filesystem::path(payload).replace_extension(".json");
    if (!exists(sidecar_path)) {
      throw Error(fmt::format(
          "{}: there is no {} to give its shape; did the program die while dumping? For raw "
          "binary, give --dtype and --shape",
          payload.string(), sidecar_path.filename().string()));
    }
    const Input sidecar = InputFile::open(sidecar_path);
    const auto document = parse_json_object(*sidecar, sidecar->bytes(), "it");
    const std::string_view layout = json_text(json_member(document, "layout"));
    if (parse_dtype(json_text(json_member(document, "dtype"))) != DType::float32 ||
        !(layout.empty() || layout == "row-major")) {
      items.push_back(
          unread_tensor(name, R"(its dtype must be "f32", and its layout "row-major")"));
      continue;
    }
    const View view =
        sidecar->outline(name, DType::float32, json_integers(*sidecar, document, "shape", name));
    if (std::cmp_not_equal(view.size() * 4, file_size(payload))) {
      throw Error(fmt::format(
          "{}: tensor {} has shape {}, which takes {} bytes, and the file has {}; it is truncated, "
          "or "
          "was dumped without its strides",
          payload.string(), name, format_shape(view.shape), view.size() * 4, file_size(payload)));
    }
    const auto& position = json_member(document, "order");
    order.emplace_back(position.IsInt64() ? position.GetInt64() : INT64_MAX,
                       last_write_time(payload), found.size());
    found.push_back({.name = name,
                     .shape = view.shape,
                     .role = Role::activation,
                     .op = std::string(json_text(json_member(document, "stage"))),
                     .follows_in_order = true,
                     .values = reopened_values([=] {
                       const Input file = InputFile::open(payload, true);
                       return file->mapped_item(name, view, file->bytes()).values;
                     })});
  }
  std::ranges::sort(order);
  for (const auto& [position, time, index] : order) items.push_back(std::move(found[index]));
}

}  // namespace tensorblame
