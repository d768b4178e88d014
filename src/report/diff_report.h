#pragma once

#include <string>

#include "analysis/diff/diff.h"

namespace tensorblame {

/// How many pairs get a row. By default, all do if they are few or were held to bounds.
enum class DiffRows : std::uint8_t { failing, usual, all };

std::string diff_text(const Diff& diff, DiffRows rows);
std::string diff_json(const Diff& diff);
/// A tolerance file with the diff's suggested bounds.
std::string tolerances_json(const Diff& diff);

}  // namespace tensorblame
