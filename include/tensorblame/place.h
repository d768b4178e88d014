// Where in a program something happened.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace tensorblame {

/// Interned text. Equal texts share one `Name`, so pointers compare and hash for them.
struct Name {
  std::uint32_t id = 0;  ///< From 1, in order of creation.
  std::string text;
};

/// An interned source line.
struct Site {
  std::uint32_t id = 0;  ///< From 1, in order of creation.
  const Name* file = nullptr;
  const Name* function = nullptr;
  std::uint32_t line = 0;
};

/// Both are thread-safe, and their results live as long as the process.
const Name* intern(std::string_view text);
const Site* intern(std::string_view file, std::uint32_t line, std::string_view function);

/// Gives the text of a file that is not on the disk, such as a notebook's cell.
void remember_source(const Name* file, std::string text);

inline std::string_view text_of(const Name* name) {
  return name != nullptr ? std::string_view(name->text) : std::string_view();
}

enum class Phase : std::uint8_t { forward, backward, optimizer, input };

std::string_view name(Phase phase);

enum class Role : std::uint8_t { activation, weight, gradient, statistic };

inline constexpr std::array<std::string_view, 4> role_names{"activation", "weight", "gradient",
                                                            "statistic"};
inline std::string_view name(Role role) { return role_names.at(static_cast<std::size_t>(role)); }

/// Any pointer may be null.
struct Place {
  const Site* site = nullptr;    ///< The user's own line. In backward, that of the forward op.
  const Site* detail = nullptr;  ///< The line in a library or custom backward that ran the op.
  const Name* module = nullptr;
  /// The backward function, such as "SqrtBackward0", the optimizer, or the name of a graph's node.
  const Name* node = nullptr;
  Phase phase = Phase::forward;
};

/// The name that ggml or ONNX gives the op, or null.
inline const Name* graph_node(const Place& place) {
  return place.phase == Phase::forward || place.phase == Phase::input ? place.node : nullptr;
}

}  // namespace tensorblame
