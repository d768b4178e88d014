#include "formats/zip.h"

#include <zlib.h>

namespace tensorblame {
namespace {

constexpr std::uint32_t in_zip64 = 0xffffffff;

Bytes central_directory(const InputFile& file, Bytes archive) {
  const std::string_view all = as_text(archive);
  const std::size_t tail = all.size() - std::min<std::size_t>(all.size(), 66000);
  const std::size_t found = all.substr(tail).rfind("PK\x05\x06");
  if (found == std::string_view::npos) {
    file.fail(
        "the zip directory at its end is missing; the file is truncated, as by an unfinished "
        "download or save");
  }
  const std::size_t end = tail + found;
  Cursor record(file, archive.subspan(end), "the zip directory");
  record.take(12);
  std::uint64_t size = record.get<std::uint32_t>();
  std::uint64_t offset = record.get<std::uint32_t>();
  if (end >= 20 && all.substr(end - 20).starts_with("PK\x06\x07")) {
    const auto at =
        Cursor(file, archive.subspan(end - 12), "the zip directory").get<std::uint64_t>();
    Cursor record64(file, file.slice(archive, at, 56, "the zip64 directory"),
                    "the zip64 directory");
    record64.take(40);
    size = record64.get<std::uint64_t>();
    offset = record64.get<std::uint64_t>();
  }
  return file.slice(archive, offset, size, "the zip directory");
}

ZipEntry read_entry(const Input& file, Bytes archive, Cursor& directory) {
  if (directory.get<std::uint32_t>() != 0x02014b50) file->fail("its zip directory is corrupt");
  directory.take(4);
  const auto flags = directory.get<std::uint16_t>();
  const auto method = directory.get<std::uint16_t>();
  directory.take(4);
  ZipEntry entry{
      .file = file, .crc = directory.get<std::uint32_t>(), .is_deflated = method == Z_DEFLATED};
  std::uint64_t stored_size = directory.get<std::uint32_t>();
  entry.size = directory.get<std::uint32_t>();
  const auto [name_size, extra_size, comment_size] = directory.get<std::array<std::uint16_t, 3>>();
  directory.take(8);
  std::uint64_t offset = directory.get<std::uint32_t>();
  entry.name = as_text(directory.take(name_size));
  for (Cursor extras(*file, directory.take(extra_size), "a zip entry");
       extras.rest().size() >= 4;) {
    const auto [tag, size] = extras.get<std::array<std::uint16_t, 2>>();
    Cursor extra(*file, extras.take(size), "a zip entry");
    for (std::uint64_t* field : {&entry.size, &stored_size, &offset}) {
      if (tag == 1 && *field == in_zip64) *field = extra.get<std::uint64_t>();
    }
  }
  directory.take(comment_size);
  if ((flags & 1) != 0 || (method != 0 && method != Z_DEFLATED)) {
    file->fail("{} is encrypted, or compressed by a method other than deflate", entry.name);
  }
  const Bytes local = file->slice(archive, offset, 30, entry.name);
  const auto [local_name, local_extra] =
      Cursor(*file, local.subspan(26), entry.name).get<std::array<std::uint16_t, 2>>();
  entry.stored =
      file->slice(archive, offset + 30 + local_name + local_extra, stored_size, entry.name);
  constexpr std::uint64_t best_deflate_ratio = 1032;
  if (entry.is_deflated ? entry.size / best_deflate_ratio > stored_size
                        : entry.size != stored_size) {
    file->fail("{} claims {} bytes, which its {} stored ones cannot hold; the file is corrupt",
               entry.name, entry.size, stored_size);
  }
  return entry;
}

}  // namespace

bool is_zip(Bytes bytes) {
  return as_text(bytes).starts_with("PK\x03\x04") || as_text(bytes).starts_with("PK\x05\x06");
}

std::vector<ZipEntry> read_zip(const Input& file, Bytes archive) {
  std::vector<ZipEntry> entries;
  std::uint64_t stored = 0;
  for (Cursor directory(*file, central_directory(*file, archive), "the zip directory");
       !directory.rest().empty();) {
    stored += entries.emplace_back(read_entry(file, archive, directory)).stored.size();
    // Members that share their bytes would let a small file ask for any amount of work.
    if (stored > archive.size()) file->fail("the members of its zip overlap; it is corrupt");
  }
  return entries;
}

void ZipEntry::stream(std::uint64_t skip, std::size_t piece_size,
                      const std::function<bool(Bytes)>& visit) const {
  if (!is_deflated) {
    for (; skip < size &&
           visit(stored.subspan(skip, std::min<std::uint64_t>(piece_size, size - skip)));
         skip += piece_size) {
    }
    return;
  }
  z_stream state{};
  if (inflateInit2(&state, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> cleanup(&state, inflateEnd);
  std::vector<std::byte> piece(std::min<std::uint64_t>(piece_size, size));
  Bytes input = stored;
  uLong sum = 0;
  for (std::uint64_t done = 0; done < size;) {
    const auto wanted = static_cast<uInt>(
        std::min<std::uint64_t>(piece.size(), (done < skip ? skip : size) - done));
    state.next_out = reinterpret_cast<Bytef*>(piece.data());
    state.avail_out = wanted;
    while (state.avail_out > 0) {
      state.next_in = reinterpret_cast<Bytef*>(const_cast<std::byte*>(input.data()));
      const uInt offered = state.avail_in =
          static_cast<uInt>(std::min<std::size_t>(input.size(), 1 << 30));
      const int status = inflate(&state, Z_NO_FLUSH);
      input = input.subspan(offered - state.avail_in);
      if (status != Z_OK && (status != Z_STREAM_END || state.avail_out > 0)) {
        file->fail("{} does not inflate to its {} bytes; the file is corrupt", name, size);
      }
    }
    sum = crc32(sum, reinterpret_cast<const Bytef*>(piece.data()), wanted);
    done += wanted;
    if (done > skip && !visit({piece.data(), wanted})) return;
  }
  if (sum != crc) file->fail("{} fails its checksum; the file is corrupt", name);
}

Tensor ZipEntry::load() const {
  const Dims shape{static_cast<std::int64_t>(size)};
  if (!is_deflated) return Tensor::borrow(View(stored.data(), DType::uint8, shape), file);
  if (size > largest_decoded)
    file->fail("{} inflates to {} bytes, over the limit of {}", name, size, largest_decoded);
  Tensor contents(DType::uint8, shape);
  auto* next = const_cast<std::byte*>(contents.view().bytes());
  stream(0, 1 << 20, [&](Bytes piece) {
    next = std::ranges::copy(piece, next).out;
    return true;
  });
  return contents;
}

}  // namespace tensorblame
