// Judging by bits or by absolute bounds, and the tolerance files that hold such bounds.
#pragma once

#include "analysis/diff/diff.h"

namespace tensorblame {

using Tolerances = std::map<std::string, Bounds>;

/// Throws an error that names the file and the entry.
Tolerances read_tolerances(const std::filesystem::path& path);

/// With `--exact` or bounds, replaces a pair's status. Both tensors are dense, and have one shape.
void rejudge(Pair& pair, const Tensor& reference, const Tensor& candidate,
             const DiffOptions& options, bool by_bounds);

/// Forgives the shapes that may differ, and fails the listed tensors that either side lacks.
void apply_contract(const Tolerances& tolerances, Diff& diff);

/// Bounds with room to spare over a good run's error, and no tighter than the values' size
/// warrants.
Bounds suggest_bounds(const Tensor& reference, const Difference& observed);

}  // namespace tensorblame
