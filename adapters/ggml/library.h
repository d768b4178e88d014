// One copy of ggml, used without its headers.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "tensorblame/ggml_hooks.h"

namespace tensorblame::ggml {

template <class Result, class... Arguments>
Result call(tb_function function, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
}

/// What a `ggml_tensor` holds.
struct Node {
  void* address;
  std::uint32_t type;
  std::array<std::int64_t, 4> extents;  ///< Fastest axis first.
  std::array<std::int64_t, 4> strides;
  std::span<void* const> sources;  ///< Some are null.
  void* viewed;                    ///< The tensor that owns its memory, if it does not.
  void* buffer;
  std::byte* data;
  const char* name;
  std::string_view op;  ///< For a unary op or a GLU, its function.
  bool is_output;
  bool is_skipped;  ///< It is in a branch of the graph that is not computed.
};

enum class Usage : std::uint8_t { any, weights, compute };

class Library {
 public:
  /// Finds the fields of a tensor by making a few with telltale contents, since they move between
  /// releases. Throws if that fails.
  explicit Library(const tb_ggml& functions);

  const tb_ggml& functions() const { return functions_; }
  Node node(void* tensor) const;
  Node owner_of(const Node& node) const {
    return node.viewed != nullptr ? this->node(node.viewed) : node;
  }
  std::int64_t nbytes(const Node& node) const;
  Usage usage(const Node& owner) const;
  bool is_host(const Node& owner) const;
  /// False for weights that a back end has repacked, where a read would crash.
  bool is_readable(const Node& owner) const;
  void read(const Node& node, std::int64_t offset, std::span<std::byte> target) const;

 private:
  const tb_ggml& functions_;
  std::size_t extents_, strides_, flags_, sources_, viewed_, data_, name_;
  std::int32_t output_flag_, compute_flag_;
};

/// A ggml context for our own few objects.
class Context {
 public:
  explicit Context(const tb_ggml& functions);
  ~Context() { call<void>(functions_.ggml_free_, context_); }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  void* get() const { return context_; }
  void* new_graph() const;

 private:
  const tb_ggml& functions_;
  void* context_;
};

}  // namespace tensorblame::ggml
