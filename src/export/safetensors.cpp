#include "formats/safetensors.h"

#include "export/export.h"
#include "export/output.h"
#include "report/json.h"

namespace tensorblame {

void write_safetensors(std::span<Item> items, const std::filesystem::path& path) {
  const auto stored_type = [](const Item& item) {
    return code_of(safetensors_dtypes, item.dtype) ? item.dtype : DType::float32;
  };
  // The format allows no padding, so the widest types go first to keep every tensor aligned.
  std::ranges::stable_sort(items, std::greater(),
                           [&](const Item& item) { return itemsize(stored_type(item)); });
  JsonWriter json;
  std::int64_t offset = 0;
  json.object([&] {
    for (const Item& item : items) {
      json.key(item.name).object([&] {
        const std::int64_t end = offset + element_count(item.shape) * itemsize(stored_type(item));
        json.field("dtype", code_of(safetensors_dtypes, stored_type(item)));
        json.field("shape", item.shape);
        json.field("data_offsets", Dims{std::exchange(offset, end), end});
      });
    }
  });
  std::string header = json.take();
  header.resize((header.size() + 7) / 8 * 8, ' ');
  const std::uint64_t length = header.size();
  OutputFile file(path);
  file.write({reinterpret_cast<const char*>(&length), sizeof length});
  file.write(header);
  file.reserve(offset);
  for (const Item& item : items) {
    for_each_chunk(*item.values, stored_type(item) != item.dtype,
                   [&](std::string_view bytes) { file.write(bytes); });
  }
  file.close();
}

}  // namespace tensorblame
