#include "formats/safetensors.h"

#include <map>

#include "formats/json_input.h"
#include "formats/readers.h"
#include "tensor/words.h"

namespace tensorblame {

void read_safetensors(const Input& file, Items& items) {
  Cursor cursor(*file, file->bytes(), "the safetensors header");
  const auto document =
      parse_json_object(*file, cursor.take(cursor.get<std::uint64_t>()), "the safetensors header");
  items.reserve(items.size() + document.MemberCount());
  for (const auto& [key, entry] : document.GetObject()) {
    std::string name(json_text(key));
    if (name == "__metadata__") continue;
    const Dims shape = json_integers(*file, entry, "shape", name);
    const Dims offsets = json_integers(*file, entry, "data_offsets", name);
    if (offsets.size() != 2 || offsets[0] < 0 || offsets[1] < offsets[0]) {
      file->fail("tensor {} has the offsets {}, where a start and an end were expected", name,
                 format_shape(offsets));
    }
    const Bytes bytes =
        file->slice(cursor.rest(), offsets[0], offsets[1] - offsets[0], "tensor " + name);
    const std::string_view type = json_text(json_member(entry, "dtype"));
    const auto dtype = dtype_with(safetensors_dtypes, type);
    if (!dtype && !is_one_of(type, "F4 F6_E2M3 F6_E3M2"))
      file->fail("tensor {} has the unknown dtype \"{}\"", name, type);
    if (!dtype) {
      items.push_back(skipped_item(std::move(name), fmt::format("{} cannot be decoded", type)));
      continue;
    }
    const View view = file->outline(name, *dtype, shape);
    if (view.size() * itemsize(*dtype) != std::ssize(bytes)) {
      file->fail(
          "tensor {} is {}{}, which takes {} bytes, but its offsets span {}; the header is corrupt",
          name, type, format_shape(shape), view.size() * itemsize(*dtype), bytes.size());
    }
    items.push_back(file->mapped_item(std::move(name), view, bytes));
  }
}

std::vector<std::pair<std::filesystem::path, std::vector<std::string>>> read_shard_index(
    const Input& file) {
  const auto document = parse_json_object(*file, file->bytes(), "it");
  const auto& weights = json_member(document, "weight_map");
  if (!weights.IsObject())
    file->fail("it has no `weight_map`, so it is not the index of a sharded model");
  std::map<std::string_view, std::vector<std::string>> shards;
  for (const auto& [tensor, shard] : weights.GetObject())
    shards[json_text(shard)].emplace_back(json_text(tensor));
  std::vector<std::pair<std::filesystem::path, std::vector<std::string>>> listed;
  listed.reserve(shards.size());
  for (auto& [shard, tensors] : shards)
    listed.emplace_back(file->sibling(shard), std::move(tensors));
  return listed;
}

}  // namespace tensorblame
