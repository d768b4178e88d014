// A zip of .npy files, stored and with 64-bit sizes throughout.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <zlib.h>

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
    uLong crc = 0;
    const auto add_to_crc = [&](std::string_view bytes) {
      crc = crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
    };
    add_to_crc(header);
    for_each_chunk(*item.values, widen, add_to_crc);

    const U64 size = header.size() + element_count(item.shape) * itemsize(dtype);
    constexpr U16 utf8_names = 1 << 11;
    constexpr U16 first_of_january_1980 = 0x21;
    const std::string common =
        pack(zip64_version, utf8_names, U16{0}, U16{0}, first_of_january_1980,
             static_cast<U32>(crc), in_zip64, in_zip64, static_cast<U16>(name.size()));
    directory += fmt::format("PK\x01\x02{}{}{}{}{}", pack(zip64_version), common,
                             pack(U16{28}, U16{0}, U16{0}, U16{0}, U32{0}, in_zip64), name,
                             pack(U16{1}, U16{24}, size, size, U64{file.size()}));
    file.write(fmt::format("PK\x03\x04{}{}{}{}{}", common, pack(U16{20}), name,
                           pack(U16{1}, U16{16}, size, size), header));
    for_each_chunk(*item.values, widen, [&](std::string_view bytes) { file.write(bytes); });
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
