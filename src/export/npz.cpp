// A zip of .npy files, stored and with 64-bit sizes throughout.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <zlib.h>

#include <future>

#include "export/export.h"
#include "export/output.h"
#include "tensor/numpy_dtype.h"

namespace tensorblame {
namespace {

using U16 = std::uint16_t;
using U32 = std::uint32_t;
using U64 = std::uint64_t;

constexpr U16 zip64_version = 45;
constexpr U32 in_zip64 = 0xffffffff;

template <class... Fields>
std::string pack(Fields... fields) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&fields), sizeof fields), ...);
  return bytes;
}

std::string npy_header(std::string_view code, const Dims& shape) {
  std::string text = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{})}}",
                                 code, fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
  text.resize((text.size() + 11 + 63) / 64 * 64 - 11, ' ');
  return "\x93NUMPY" + pack(U16{1}, static_cast<U16>(text.size() + 1)) + text + "\n";
}

/// Returns the checksum carried on. Taking it is slower than writing, so a second thread does most.
uLong write_and_sum(OutputFile& file, std::string_view bytes, uLong crc) {
  if (bytes.empty()) return crc;
  const auto sum = [](uLong start, std::string_view part) {
    return crc32_z(start, reinterpret_cast<const Bytef*>(part.data()), part.size());
  };
  const std::string_view tail = bytes.substr(bytes.size() / 3);
  const auto launch =
      bytes.size() >= 1 << 19 ? std::launch::async | std::launch::deferred : std::launch::deferred;
  auto of_tail = std::async(launch, sum, 0, tail);
  file.write(bytes);
  crc = sum(crc, bytes.substr(0, bytes.size() / 3));
  return crc32_combine(crc, of_tail.get(), std::ssize(tail));
}

}  // namespace

void write_npz(std::span<Item> items, const std::filesystem::path& path) {
  OutputFile file(path);
  std::string directory;
  for (const Item& item : items) {
    // float32 holds every value of the floats that NumPy lacks.
    const bool widen = numpy_code(item.dtype).empty();
    const DType dtype = widen ? DType::float32 : item.dtype;
    const std::string header = npy_header(numpy_code(dtype), item.shape);
    const std::string name = item.name + ".npy";
    if (name.size() > UINT16_MAX)
      throw Error(fmt::format("the name {:.40}... is too long for a zip", name));
    const U64 size = header.size() + element_count(item.shape) * itemsize(dtype);
    const U64 start = file.size();
    const auto common_fields = [&](U32 crc) {
      constexpr U16 utf8_names = 1 << 11;
      constexpr U16 first_of_january_1980 = 0x21;
      return pack(zip64_version, utf8_names, U16{0}, U16{0}, first_of_january_1980, crc, in_zip64,
                  in_zip64, static_cast<U16>(name.size()));
    };
    file.write(fmt::format("PK\x03\x04{}{}{}{}", common_fields(0), pack(U16{20}), name,
                           pack(U16{1}, U16{16}, size, size)));
    uLong crc = write_and_sum(file, header, 0);
    for_each_chunk(*item.values, widen,
                   [&](std::string_view bytes) { crc = write_and_sum(file, bytes, crc); });
    const std::string common = common_fields(static_cast<U32>(crc));
    file.patch(start + 4, common);
    directory += fmt::format("PK\x01\x02{}{}{}{}{}", pack(zip64_version), common,
                             pack(U16{28}, U16{0}, U16{0}, U16{0}, U32{0}, in_zip64), name,
                             pack(U16{1}, U16{24}, size, size, start));
  }
  const U64 start = file.size();
  const U64 count = items.size();
  file.write(directory);
  file.write("PK\x06\x06" + pack(U64{44}, zip64_version, zip64_version, U32{0}, U32{0}, count,
                                 count, U64{directory.size()}, start));
  file.write("PK\x06\x07" + pack(U32{0}, U64{start + directory.size()}, U32{1}));
  file.write("PK\x05\x06" + pack(U32{0}, in_zip64, in_zip64, in_zip64, U16{0}));
  file.close();
}

}  // namespace tensorblame
