// GGUF: a header of keys and values, a list of tensors, and then their data, aligned.
#include <set>

#include "formats/readers.h"
#include "source/quantised_values.h"
#include "tensor/ggml_dtype.h"
#include "tensor/words.h"

namespace tensorblame {
namespace {

std::string_view read_string(Cursor& cursor) {
  return as_text(cursor.take(cursor.get<std::uint64_t>()));
}

/// Returns the value if it is an integer, and passes over it otherwise.
std::uint64_t read_value(Cursor& cursor, std::uint32_t type, int depth = 0) {
  constexpr std::uint32_t string = 8;
  constexpr std::uint32_t array = 9;
  constexpr std::array<std::size_t, 13> sizes{1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
  if (type >= sizes.size() || depth > deepest_nesting)
    cursor.file().fail(
        "its metadata has the unknown type {}, or nests too deep; the header is corrupt", type);
  std::uint64_t value = 0;
  if (type == string) {
    read_string(cursor);
  } else if (type == array) {
    const auto element = cursor.get<std::uint32_t>();
    for (auto left = cursor.get<std::uint64_t>(); left > 0; --left) {
      read_value(cursor, element, depth + 1);
      if (cursor.offset() > largest_header)
        cursor.file().fail("its header is over the limit of {} bytes", largest_header);
    }
  } else {
    std::memcpy(&value, cursor.take(sizes.at(type)).data(), sizes.at(type));
  }
  return value;
}

struct TensorInfo {
  std::string name;
  Dims shape;
  std::uint32_t type = 0;
  std::uint64_t offset = 0;
};

/// `starts` are the offsets of all the tensors.
Item make_item(const Input& file, const TensorInfo& info, Bytes data,
               const std::set<std::uint64_t>& starts) {
  const auto& [name, shape, id, offset] = info;
  if (const auto dtype = dtype_with(ggml_dtypes, id))
    return file->mapped_item(name, file->outline(name, *dtype, shape), data, offset);
  const QuantisedType* type = quantised_type(id);
  if (type == nullptr)
    return unread_tensor(name, fmt::format("ggml type {} cannot be decoded", id));
  const std::int64_t size = file->outline(name, DType::float32, shape).size();
  if (shape.empty() || shape[shape.size() - 1] % type->weights != 0) {
    file->fail("tensor {} has shape {}, but rows of {} come in blocks of {}; the header is corrupt",
               name, format_shape(shape), type->name, type->weights);
  }
  const std::uint64_t length = size / type->weights * type->bytes;
  // Forks of ggml reuse its numbers for blocks of their own, such as a Q2_0 of 128 weights.
  if (const auto next = starts.upper_bound(offset);
      next != starts.end() && *next - offset < length) {
    return unread_tensor(name, fmt::format("it has {} bytes, where ggml's {} takes {}; was it "
                                           "written by a fork with other blocks?",
                                           *next - offset, type->name, length));
  }
  const Bytes bytes = file->slice(data, offset, length, "tensor " + name);
  return {.name = name,
          .stored_as = std::string(type->name),
          .shape = shape,
          .values = quantised_values(file, bytes, *type, shape)};
}

/// Returns the number of parts that the model is split into, or 0.
std::uint64_t read_part(const Input& file, Items& items) {
  Cursor cursor(*file, file->bytes(), "the GGUF header");
  const bool has_magic = as_text(cursor.take(4)) == "GGUF";
  if (const auto version = cursor.get<std::uint32_t>();
      !has_magic || (version != 2 && version != 3)) {
    file->fail("it has GGUF version {}, where 2 or 3 was expected; {}", version,
               has_magic && (version & 0xffff) == 0 ? "it was written for a big-endian machine"
                                                    : "it is corrupt, or very old");
  }
  const auto [tensors, keys] = cursor.get<std::array<std::uint64_t, 2>>();
  if (std::max(tensors, keys) > std::min(cursor.rest().size(), largest_header) / 12) {
    file->fail(
        "it claims {} tensors and {} keys, more than it has room for; it is truncated or corrupt",
        tensors, keys);
  }
  if (tensors > most_tensors)
    file->fail("it has {} tensors, over the limit of {}", tensors, most_tensors);
  std::uint64_t alignment = 32;
  std::uint64_t parts = 0;
  for (std::uint64_t i = 0; i < keys; ++i) {
    const std::string_view key = read_string(cursor);
    const std::uint64_t value = read_value(cursor, cursor.get<std::uint32_t>());
    if (key == "general.alignment") alignment = value;
    if (key == "split.count") parts = value;
  }
  if (!std::has_single_bit(alignment))
    file->fail("its alignment, {}, is not a power of two; the header is corrupt", alignment);
  std::vector<TensorInfo> infos;
  for (std::uint64_t i = 0; i < tensors; ++i) {
    TensorInfo& info = infos.emplace_back(TensorInfo{std::string(read_string(cursor))});
    const auto rank = cursor.get<std::uint32_t>();
    if (rank > highest_rank)
      file->fail("tensor {} has rank {}; the header is corrupt", info.name, rank);
    for (std::uint32_t axis = 0; axis < rank; ++axis)
      info.shape.push_back(cursor.get<std::int64_t>());
    std::ranges::reverse(info.shape);  // ggml lists the fastest axis first.
    info.type = cursor.get<std::uint32_t>();
    info.offset = cursor.get<std::uint64_t>();
  }
  const Bytes data = cursor.rest().subspan(
      std::min<std::uint64_t>(-cursor.offset() % alignment, cursor.rest().size()));
  std::set<std::uint64_t> starts;
  for (const TensorInfo& info : infos) starts.insert(info.offset);
  for (const TensorInfo& info : infos) items.push_back(make_item(file, info, data, starts));
  return parts;
}

}  // namespace

void read_gguf(const Input& file, Items& items) {
  Items own;
  const std::uint64_t parts = read_part(file, own);
  if (parts <= 1) return void(std::ranges::move(own, std::back_inserter(items)));
  const std::string name = file->path().filename();
  const std::string ending = fmt::format("-of-{:05}.gguf", parts);
  if (!name.ends_with(ending) || name.size() < ending.size() + 5) {
    file->fail("it is one of {} parts, so its name must end in -NNNNN{} for the others to be found",
               parts, ending);
  }
  for (std::uint64_t part = 1; part <= parts; ++part) {
    const std::string stem = name.substr(0, name.size() - ending.size() - 5);
    read_part(InputFile::open(file->sibling(fmt::format("{}{:05}{}", stem, part, ending))), items);
  }
}

}  // namespace tensorblame
