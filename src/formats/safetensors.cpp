#include "formats/safetensors.h"

#include <map>

#include "formats/json_input.h"
#include "formats/packed.h"
#include "formats/readers.h"
#include "tensor/words.h"

namespace tensorblame {
namespace {

const PackedType* packed_type_of(std::string_view type) {
  if (type == "F4") return &packed_float4_e2m1;
  if (type == "F6_E2M3") return &packed_float6_e2m3;
  return type == "F6_E3M2" ? &packed_float6_e3m2 : nullptr;
}

Item read_tensor(const Input& file, std::string name, const rapidjson::Value& entry, Bytes data) {
  const Dims shape = json_integers(*file, entry, "shape", name);
  const Dims offsets = json_integers(*file, entry, "data_offsets", name);
  if (offsets.size() != 2 || offsets[0] < 0 || offsets[1] < offsets[0]) {
    file->fail("tensor {} has the offsets {}, where a start and an end were expected", name,
               format_shape(offsets));
  }
  const Bytes bytes = file->slice(data, offsets[0], offsets[1] - offsets[0], "tensor " + name);
  const std::string_view type = json_text(json_member(entry, "dtype"));
  if (type.empty()) file->fail("tensor {} has no dtype; the header is corrupt", name);
  const auto dtype = dtype_with(safetensors_dtypes, type);
  const PackedType* packed = packed_type_of(type);
  if (!dtype && packed == nullptr)
    return unread_tensor(std::move(name), fmt::format("its dtype, {}, cannot be decoded", type));
  const View view = file->outline(name, dtype ? *dtype : packed->dtype, shape);
  const std::int64_t size = dtype ? view.size() * itemsize(*dtype) : packed->bytes_for(view.size());
  if (size != std::ssize(bytes)) {
    file->fail(
        "tensor {} is {}{}, which takes {} bytes, but its offsets span {}; the header is corrupt",
        name, type, format_shape(shape), size, bytes.size());
  }
  return dtype ? file->mapped_item(std::move(name), view, bytes)
               : packed_item(std::move(name), *packed, shape, file, bytes);
}

}  // namespace

bool is_safetensors(Bytes bytes) {
  // A header's length takes 8 bytes, of which the high ones are zero.
  return as_text(bytes).substr(0, 9).find(std::string_view("\0\0\0\0{", 5)) == 4;
}

ShardOffsets read_safetensors(const Input& file, Bytes bytes, Items& items) {
  Cursor cursor(*file, bytes, "the safetensors header");
  const auto document =
      parse_json_object(*file, cursor.take(cursor.get<std::uint64_t>()), "the safetensors header");
  for (const auto& [key, entry] : document.GetObject()) {
    if (json_text(key) != "__metadata__")
      items.push_back(read_tensor(file, std::string(json_text(key)), entry, cursor.rest()));
  }
  ShardOffsets offsets;
  const std::string_view sharding =
      json_text(json_member(json_member(document, "__metadata__"), "DCP_SHARDING_INFO"));
  if (sharding.empty()) return offsets;
  const auto shards = parse_json_object(*file, std::as_bytes(std::span(sharding)), "its sharding");
  for (const auto& [key, shard] : shards.GetObject())
    offsets.emplace(json_text(key), json_integers(*file, shard, "saved_offsets", json_text(key)));
  return offsets;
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
