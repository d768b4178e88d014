// What an adapter tells the recorder about collectives and messages between ranks.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tensorblame {

/// Where one tensor goes to, or comes from.
struct Route {
  static constexpr std::int64_t all = -1;   ///< Every rank gets it whole, or has a part in it.
  static constexpr std::int64_t each = -2;  ///< It is a piece for each rank, laid end to end.

  std::int64_t peer = all;         ///< Otherwise a rank within the group.
  std::uint32_t slot = 0;          ///< The same at both ends, where a call moves several tensors.
  std::vector<std::int64_t> rows;  ///< Of each piece, unless they are equal.
};

/// One rank's part in a collective, or one end of a message.
struct Exchange {
  std::string group;
  std::int64_t rank = 0;
  std::int64_t size = 1;
  std::optional<std::int64_t> tag;  ///< Set for a message, which the other ranks take no part in.
  bool reduces = false;
  std::vector<Route> sent;      ///< One for each input of the op.
  std::vector<Route> received;  ///< One for each output.
};

}  // namespace tensorblame
