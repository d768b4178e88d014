// Summaries as Parquet, in a folder for each rank. Only a writer of flat, uncompressed tables is
// needed, and that is far smaller than any library for the format.
#include <fmt/format.h>

#include <bit>
#include <cstring>
#include <map>
#include <unordered_map>

#include "export/export.h"
#include "export/output.h"
#include "export/thrift.h"
#include "report/columns.h"

namespace tensorblame {
namespace {

constexpr std::size_t rows_per_group = 1 << 16;

// The numbers that parquet.thrift gives them.
enum Encoding : std::uint8_t { plain = 0, run_length = 3, from_dictionary = 8 };
enum PageType : std::uint8_t { data_page = 0, dictionary_page = 2 };
constexpr int optional_field = 1;
constexpr int utf8 = 0;

int physical_type(Column::Type type) {
  return type == Column::Type::integer ? 2 : type == Column::Type::real ? 5 : 6;
}

void append_bytes(std::string& bytes, const auto& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

/// One run of the format's hybrid encoding, with each value in `width` bits.
std::string bit_packed(std::span<const std::uint16_t> values, int width) {
  std::string bytes;
  const std::size_t groups = (values.size() + 7) / 8;
  append_varint(bytes, groups << 1 | 1);
  const std::size_t end = bytes.size() + groups * width;
  std::uint32_t pending = 0;
  int bits = 0;
  for (const std::uint16_t value : values) {
    pending |= std::uint32_t{value} << bits;
    for (bits += width; bits >= 8; bits -= 8, pending >>= 8) bytes += static_cast<char>(pending);
  }
  if (bits > 0) bytes += static_cast<char>(pending);
  bytes.resize(end);
  return bytes;
}

/// One column of one row group. Reals are stored as they are, and the rest through a dictionary.
class Chunk {
 public:
  void add(const Cell& cell) {
    is_present_.push_back(cell.index() != 0 ? 1 : 0);
    if (const auto* real = std::get_if<double>(&cell)) return append_bytes(values_, *real);
    if (cell.index() == 0) return;
    key_.clear();
    if (const auto* integer = std::get_if<std::int64_t>(&cell)) append_bytes(key_, *integer);
    if (const auto* text = std::get_if<std::string_view>(&cell)) key_ = *text;
    if (const auto* shape = std::get_if<const Dims*>(&cell)) {
      for (const std::int64_t extent : **shape) append_bytes(key_, extent);
    }
    if (!indices_.empty() && key_ == latest_key_) return indices_.push_back(indices_.back());
    const auto [entry, is_new] = dictionary_.try_emplace(key_, dictionary_.size());
    indices_.push_back(entry->second);
    latest_key_ = entry->first;
    if (!is_new) return;
    if (std::holds_alternative<std::int64_t>(cell)) return void(values_ += key_);
    const std::string text = cell_text(cell);  // Readers refuse text that is not UTF-8.
    append_bytes(values_, static_cast<std::uint32_t>(text.size()));
    values_ += text;
  }

  /// Writes the pages to the file, and the ColumnChunk that describes them to `footer`.
  void write(const Column& column, OutputFile& file, ThriftWriter& footer) const {
    const std::uint64_t start = file.size();
    const bool has_dictionary = !dictionary_.empty();
    if (has_dictionary) {
      write_page(file, dictionary_page, values_, [&](ThriftWriter& header) {
        header.int32(1, dictionary_.size()).int32(2, plain);
      });
    }
    const std::uint64_t data_start = file.size();
    const std::string levels = bit_packed(is_present_, 1);
    std::string page;
    append_bytes(page, static_cast<std::uint32_t>(levels.size()));
    const int width = static_cast<int>(std::bit_width((dictionary_.size() - 1) | 1));
    page += levels +
            (has_dictionary ? static_cast<char>(width) + bit_packed(indices_, width) : values_);
    write_page(file, data_page, page, [&](ThriftWriter& header) {
      header.int32(1, is_present_.size()).int32(2, has_dictionary ? from_dictionary : plain);
      header.int32(3, run_length).int32(4, run_length);
    });
    footer.element([&] {
      footer.int64(2, 0).structure(3, [&] {
        footer.int32(1, physical_type(column.type))
            .int32_list(2, {plain, run_length, from_dictionary});
        footer.text_list(3, column.name).int32(4, 0).int64(5, is_present_.size());
        footer.int64(6, file.size() - start).int64(7, file.size() - start).int64(9, data_start);
        if (has_dictionary) footer.int64(11, start);
      });
    });
  }

 private:
  static void write_page(OutputFile& file, PageType type, std::string_view page, auto describe) {
    ThriftWriter header;
    header.element([&] {
      header.int32(1, type).int32(2, page.size()).int32(3, page.size());
      header.structure(type == data_page ? 5 : 7, [&] { describe(header); });
    });
    file.write(header.bytes());
    file.write(page);
  }

  std::vector<std::uint16_t> is_present_;
  std::vector<std::uint16_t> indices_;
  std::string values_;  ///< The reals, or the dictionary's entries.
  std::unordered_map<std::string, std::uint16_t> dictionary_;
  std::string key_;
  std::string_view latest_key_;
};

class Table {
 public:
  explicit Table(const std::filesystem::path& path) : file_(path) {
    // The folder's name gives the rank.
    std::ranges::copy_if(all_columns(), std::back_inserter(columns_),
                         [](const Column& column) { return column.name != "rank"; });
    chunks_.resize(columns_.size());
    file_.write("PAR1");
  }

  void add(const Item& item) {
    for (std::size_t i = 0; i < columns_.size(); ++i) chunks_[i].add(columns_[i].of(item));
    if (++rows_ % rows_per_group == 0) end_group(rows_per_group);
  }

  void close() {
    if (rows_ % rows_per_group != 0) end_group(rows_ % rows_per_group);
    ThriftWriter footer;
    footer.element([&] {
      footer.int32(1, 1).structure_list(2, columns_.size() + 1);
      footer.element([&] { footer.text(4, "tensors").int32(5, columns_.size()); });
      for (const Column& column : columns_) {
        footer.element([&] {
          footer.int32(1, physical_type(column.type)).int32(3, optional_field).text(4, column.name);
          if (column.type == Column::Type::text) footer.int32(6, utf8);
        });
      }
      footer.int64(3, rows_).structure_list(4, (rows_ + rows_per_group - 1) / rows_per_group);
      footer.append(groups_).text(6, "tensorblame version " TENSORBLAME_VERSION);
    });
    std::string ending = footer.bytes();
    append_bytes(ending, static_cast<std::uint32_t>(ending.size()));
    file_.write(ending + "PAR1");
    file_.close();
  }

 private:
  void end_group(std::size_t rows) {
    const std::uint64_t start = file_.size();
    groups_.element([&] {
      groups_.structure_list(1, columns_.size());
      for (std::size_t i = 0; i < columns_.size(); ++i)
        std::exchange(chunks_[i], {}).write(columns_[i], file_, groups_);
      groups_.int64(2, file_.size() - start).int64(3, rows);
    });
  }

  OutputFile file_;
  std::vector<Column> columns_;
  std::vector<Chunk> chunks_;
  ThriftWriter groups_;
  std::size_t rows_ = 0;
};

}  // namespace

std::uint64_t write_parquet(const Source& source, const std::filesystem::path& path) {
  std::map<std::int64_t, int> files_of_rank;
  std::optional<Table> table;
  std::int64_t rank = -1;
  std::uint64_t rows = 0;
  source.for_each([&](Item& item) {
    if (!item.skipped.empty()) return;
    if (const std::int64_t next = std::max<std::int64_t>(item.rank, 0);
        std::exchange(rank, next) != next) {
      if (table) table->close();
      const auto folder = path / fmt::format("rank={}", rank);
      create_directories(folder);
      table.emplace(folder / fmt::format("part-{}.parquet", files_of_rank[rank]++));
    }
    item.summarize();
    table->add(item);
    ++rows;
  });
  if (table) table->close();
  return rows;
}

}  // namespace tensorblame
