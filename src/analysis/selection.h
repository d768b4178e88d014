#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "source/source.h"

namespace tensorblame {

/// Which items of a source are wanted. Each part that is given must match.
struct Selection {
  std::vector<std::string> names;  ///< Globs or /regular expressions/, of which one must match.
  std::string steps;               ///< "3", "3-7", or a list of those with commas.
  std::string ranks;
  std::string op;    ///< A glob or /regular expression/.
  std::string line;  ///< "12", "train.py:12" or "train.py".
};

/// Numbers such as "0,5-8,20-". An empty text stands for all of them.
class Ranges {
 public:
  /// `what` is "step" or "rank", for the message if it cannot be parsed.
  Ranges(std::string_view text, std::string_view what);

  bool contains(std::int64_t number) const {
    return ranges_.empty() || std::ranges::any_of(ranges_, [&](auto range) {
             return number >= range.first && number <= range.second;
           });
  }

 private:
  std::vector<std::pair<std::int64_t, std::int64_t>> ranges_;
};

/// Throws at a part that cannot be parsed.
std::function<bool(const Item&)> make_filter(const Selection& selection);

/// The source, with only the selected items.
std::unique_ptr<Source> select(std::unique_ptr<Source> source, const Selection& selection);

}  // namespace tensorblame
