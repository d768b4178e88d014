// torch.export's .pt2. For each model, one JSON file describes the weights and another the
// constants, whose storages lie beside them. Before PyTorch 2.9, each set was a file of torch.save.
#include "formats/json_input.h"
#include "formats/pytorch/archive.h"
#include "tensor/dtype_table.h"

namespace tensorblame {
namespace {

/// The numbers of ScalarType in torch/_export/serde/schema.py.
constexpr auto exported_dtypes = std::to_array<std::pair<DType, std::int64_t>>({
    {DType::uint8, 1},
    {DType::int8, 2},
    {DType::int16, 3},
    {DType::int32, 4},
    {DType::int64, 5},
    {DType::float16, 6},
    {DType::float32, 7},
    {DType::float64, 8},
    {DType::complex32, 9},
    {DType::complex64, 10},
    {DType::complex128, 11},
    {DType::boolean, 12},
    {DType::bfloat16, 13},
    {DType::uint16, 28},
    {DType::float8_e4m3fn, 29},
    {DType::float8_e5m2, 30},
    {DType::float8_e4m3fnuz, 31},
    {DType::float8_e5m2fnuz, 32},
    {DType::float8_e8m0fnu, 33},
    {DType::uint32, 34},
    {DType::uint64, 35},
});
constexpr std::int64_t strided_layout = 7;

/// -1 for anything but an integer, which every later check refuses.
std::int64_t integer_of(const rapidjson::Value& value) {
  const rapidjson::Value& number = value.IsObject() ? json_member(value, "as_int") : value;
  return number.IsInt64() ? number.GetInt64() : -1;
}

Dims integers_of(const rapidjson::Value& list) {
  if (!list.IsArray()) return {-1};
  Dims values;
  for (const auto& value : list.GetArray()) values.push_back(integer_of(value));
  return values;
}

class ExportReader {
 public:
  ExportReader(std::span<const ZipEntry> entries, std::string_view folder, Items& items)
      : archive_(entries, folder), items_(items) {
    const std::vector<std::string_view> members = archive_.untaken();
    has_several_models_ =
        std::ranges::count_if(members, [](auto name) { return name.starts_with("models/"); }) > 1;
    read_set("weights", "serialized_state_dict.pt");
    const std::size_t first_constant = items.size();
    read_set("constants", "serialized_constants.pt");
    for (Item& item : std::span(items).subspan(first_constant)) item.role = Role::statistic;
    archive_.list_untaken(items);
  }

 private:
  /// `oldest_member` is where the set was before PyTorch 2.8.
  void read_set(std::string_view set, std::string_view oldest_member) {
    read_saved(oldest_member, "");
    const std::string folder = fmt::format("data/{}/", set);
    const auto read_each = [&](std::string_view ending, auto read) {
      for (const std::string_view member : archive_.untaken()) {
        if (!member.starts_with(folder) || !member.substr(folder.size()).ends_with(ending))
          continue;
        read(member, member.substr(folder.size(), member.size() - folder.size() - ending.size()));
      }
    };
    const auto of_model = [&](auto read) {
      return [this, read](std::string_view member, std::string_view model) {
        const std::size_t first = items_.size();
        read(member);
        if (has_several_models_) prefix_names(items_, first, fmt::format("{}/", model));
      };
    };
    read_each(fmt::format("_{}_config.json", set),
              of_model([&](std::string_view member) { read_config(member, folder); }));
    read_each(".pt", of_model([&](std::string_view member) { read_saved(member, ""); }));
    // AOTInductor saves each weight by itself, under a number.
    read_each("", [&](std::string_view member, std::string_view name) {
      read_saved(member, std::string(name));
    });
  }

  /// Reads a member that torch.save wrote, and lists it as skipped if it is anything else.
  void read_saved(std::string_view member, const std::string& name) {
    const ZipEntry* entry = archive_.take(member);
    if (entry == nullptr || !saved_.insert(entry).second) return;
    Items found;
    if (entry->is_deflated || !is_zip(entry->stored) ||
        !read_pytorch(read_zip(entry->file, entry->stored), found, name)) {
      return items_.push_back(skipped_item(name.empty() ? std::string(member) : name,
                                           "it is a custom object, or has been compressed"));
    }
    std::ranges::remove_copy_if(found, std::back_inserter(items_), is_setting);
  }

  void read_config(std::string_view member, const std::string& folder) {
    const ZipEntry& entry = *archive_.take(member);
    const Tensor text = archive_.load_header(entry);
    const auto document =
        parse_json_object(archive_.file(), {text.view().bytes(), entry.size}, member);
    const rapidjson::Value& payloads = json_member(document, "config");
    if (!payloads.IsObject()) archive_.file().fail("{} has no `config`; it is corrupt", member);
    for (const auto& [key, payload] : payloads.GetObject()) {
      const std::string name(json_text(key));
      const std::string path = folder + std::string(json_text(json_member(payload, "path_name")));
      const ZipEntry* storage = archive_.take(path);
      if (storage == nullptr)
        archive_.file().fail("tensor {} needs {}, which is missing; it is corrupt", name, path);
      if (json_member(payload, "use_pickle").IsTrue()) {
        read_saved(path, name);
      } else {
        items_.push_back(read_raw(name, json_member(payload, "tensor_meta"), path, storage->size));
      }
    }
  }

  Item read_raw(const std::string& name, const rapidjson::Value& meta, std::string_view member,
                std::uint64_t bytes) {
    const std::int64_t type = integer_of(json_member(meta, "dtype"));
    const auto dtype = dtype_with(exported_dtypes, type);
    if (!dtype) return unread_tensor(name, fmt::format("its dtype, {}, cannot be decoded", type));
    if (integer_of(json_member(meta, "layout")) != strided_layout)
      return unread_tensor(name, "its layout cannot be decoded");
    const StridedTensor tensor{member, *dtype, integers_of(json_member(meta, "sizes")),
                               integers_of(json_member(meta, "strides")),
                               integer_of(json_member(meta, "storage_offset"))};
    if (bytes == 0 && !std::ranges::contains(tensor.shape, 0))
      return unread_tensor(name, "it was exported as a fake tensor, with no values");
    return TensorReader(archive_.file(), archive_.storages("")).read_strided(tensor, name);
  }

  TorchArchive archive_;
  Items& items_;
  bool has_several_models_ = false;
  std::unordered_set<const ZipEntry*> saved_;  ///< The members that `read_saved` has been given.
};

}  // namespace

bool read_exported_program(std::span<const ZipEntry> entries, Items& items) {
  auto folder = TorchArchive::folder_with(entries, "archive_format");
  if (!folder) folder = TorchArchive::folder_with(entries, "serialized_exported_program.json");
  if (folder) ExportReader{entries, *folder, items};
  return folder.has_value();
}

}  // namespace tensorblame
