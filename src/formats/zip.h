// Zip archives, whose members are stored or deflated.
#pragma once

#include <functional>

#include "formats/input.h"

namespace tensorblame {

struct ZipEntry {
  Input file;
  std::string name;
  Bytes stored;
  std::uint64_t size = 0;  ///< Once inflated.
  std::uint32_t crc = 0;
  bool is_deflated = false;

  /// Hands over the contents in pieces of `piece_size` bytes, after the first `skip`, until `visit`
  /// returns false. A deflated entry that is read to its end has its checksum verified.
  void stream(std::uint64_t skip, std::size_t piece_size,
              const std::function<bool(Bytes)>& visit) const;

  /// All the contents as a tensor of bytes, which is mapped unless the entry is deflated.
  Tensor load() const;
};

bool is_zip(Bytes bytes);

/// `archive` is the whole of the file, or a part that is a zip by itself.
std::vector<ZipEntry> read_zip(const Input& file, Bytes archive);

}  // namespace tensorblame
