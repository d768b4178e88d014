#pragma once

#include <array>
#include <filesystem>
#include <string_view>

#include "report/text.h"
#include "source/source.h"

namespace tensorblame {

inline constexpr std::array<std::string_view, 6> export_formats{
    "npz", "safetensors", "stage", "tfdbg2", "parquet", "perfetto"};

struct ExportResult {
  std::uint64_t tensors = 0;
  Skipped skipped;
};

/// Throws, and leaves nothing behind, if it cannot finish or has nothing to write.
ExportResult export_source(const Source& source, std::string_view format,
                           const std::filesystem::path& target, bool replace);

// Each writer creates `path`. Those that write values get only items that have them, with unique
// names.
void write_npz(std::span<Item> items, const std::filesystem::path& path);
void write_safetensors(std::span<Item> items, const std::filesystem::path& path);
std::uint64_t write_tfdbg2(const Source& source, const std::filesystem::path& path);
std::uint64_t write_parquet(const Source& source, const std::filesystem::path& path);
std::uint64_t write_perfetto(const Source& source, const std::filesystem::path& path);

}  // namespace tensorblame
