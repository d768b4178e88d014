// The names by which rules know the outputs of ops.
#pragma once

#include <string>
#include <string_view>

#include "source/records.h"

namespace tensorblame {

/// "blocks.0.mlp:addmm", or "addmm" outside any module. Later outputs add ".1" and so on.
std::string op_output_name(std::string_view module, std::string_view op, std::size_t slot);
/// The same, unless the op is a graph's node that has a name of its own.
std::string op_output_name(const Name* op, const Place& place, std::size_t slot);

}  // namespace tensorblame
