#pragma once

#include <functional>
#include <string>

#include "analysis/inspect.h"
#include "source/source.h"

namespace tensorblame {

struct StatsStyle {
  enum class Format : std::uint8_t { text, json, csv };
  Format format = Format::text;
  std::string sort_by;  ///< A column. Empty for the source's own order.
  bool descending = false;
  bool colour = false;
};

/// Writes a row for each tensor, as it goes where the format allows. Returns how many there were.
std::uint64_t write_stats(const Source& source, const StatsStyle& style,
                          const std::function<void(std::string_view)>& write);

std::string inspection_text(const Inspection& inspection);
std::string inspection_json(const Inspection& inspection);

}  // namespace tensorblame
