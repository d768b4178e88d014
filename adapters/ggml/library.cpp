#include "library.h"

#include <algorithm>
#include <cstring>

#include "kernels/decode.h"
#include "tensorblame/error.h"

namespace tensorblame::ggml {
namespace {

template <class T>
T field(const void* tensor, std::size_t offset) {
  return load_unaligned<T>(static_cast<const std::byte*>(tensor) + offset);
}

[[noreturn]] void reject() {
  throw Error("a release of ggml whose tensors are laid out in a new way");
}

/// The first offset from `from` at which the tensor holds this value.
template <class T>
std::size_t find_field(const void* tensor, const T& value, std::size_t from = 0) {
  constexpr std::size_t farthest = 512;
  for (std::size_t offset = from; offset < farthest; offset += alignof(T)) {
    if (field<T>(tensor, offset) == value) return offset;
  }
  reject();
}

}  // namespace

Context::Context(const tb_ggml& functions) : functions_(functions) {
  struct Parameters {
    std::size_t size;
    void* memory;
    bool no_alloc;
  };
  context_ = call<void*>(functions.ggml_init_, Parameters{32 << 10, nullptr, false});
  if (context_ == nullptr) throw Error("a graph, since ggml had no context to spare");
}

void* Context::new_graph() const {
  return call<void*>(functions_.ggml_new_graph_custom_, context_, std::size_t{8}, false);
}

Library::Library(const tb_ggml& functions) : functions_(functions) {
  if (functions.ggml_graph_add_node_ == nullptr ||
      functions.ggml_backend_buffer_get_usage_ == nullptr)
    throw Error("a release of ggml from before September 2024");
  using Four = std::array<std::int64_t, 4>;
  constexpr Four extents{3, 5, 7, 2};
  constexpr int f32 = 0;
  constexpr int i32 = 26;
  const Context context(functions);
  const auto make = [&](int type) {
    return call<void*>(functions.ggml_new_tensor_4d_, context.get(), type, extents[0], extents[1],
                       extents[2], extents[3]);
  };
  void* left = make(f32);
  void* right = make(f32);
  void* sum = call<void*>(functions.ggml_add_, context.get(), left, right);
  void* view =
      call<void*>(functions.ggml_view_1d_, context.get(), left, std::int64_t{2}, std::size_t{8});

  extents_ = find_field(left, extents);
  strides_ = find_field(left, Four{4, 12, 60, 420});
  sources_ = find_field(sum, std::array{left, right});
  viewed_ = find_field(view, left, sources_ + sizeof left);
  data_ = find_field(left, call<void*>(functions.ggml_get_data_, left));
  name_ = call<const char*>(functions.ggml_get_name_, left) - static_cast<const char*>(left);
  if (field<int>(make(i32), 0) != i32 || extents_ != 2 * sizeof(void*)) reject();

  call<void>(functions.ggml_set_output_, right);
  const auto* bytes = static_cast<const std::byte*>(left);
  flags_ =
      (std::mismatch(bytes, bytes + data_, static_cast<const std::byte*>(right)).first - bytes) /
      4 * 4;
  if (flags_ >= data_) reject();
  output_flag_ = field<std::int32_t>(right, flags_);
  call<void>(functions.ggml_build_forward_expand_, context.new_graph(), sum);
  compute_flag_ = field<std::int32_t>(sum, flags_);
}

Node Library::node(void* tensor) const {
  const auto* bytes = static_cast<const char*>(tensor);
  const auto flags = field<std::int32_t>(tensor, flags_);
  return {.address = tensor,
          .type = field<std::uint32_t>(tensor, 0),
          .extents = field<decltype(Node::extents)>(tensor, extents_),
          .strides = field<decltype(Node::strides)>(tensor, strides_),
          .sources = {reinterpret_cast<void* const*>(bytes + sources_),
                      (viewed_ - sources_) / sizeof(void*)},
          .viewed = field<void*>(tensor, viewed_),
          .buffer = field<void*>(tensor, extents_ - sizeof(void*)),
          .data = field<std::byte*>(tensor, data_),
          .name = bytes + name_,
          .op = call<const char*>(functions_.ggml_op_desc_, tensor),
          .is_output = (flags & output_flag_) != 0,
          .is_skipped = (flags & compute_flag_) != compute_flag_};
}

std::int64_t Library::nbytes(const Node& node) const {
  return static_cast<std::int64_t>(call<std::size_t>(functions_.ggml_nbytes_, node.address));
}

Usage Library::usage(const Node& owner) const {
  if (owner.buffer == nullptr) return Usage::any;
  return static_cast<Usage>(call<int>(functions_.ggml_backend_buffer_get_usage_, owner.buffer));
}

bool Library::is_host(const Node& owner) const {
  return owner.buffer == nullptr ||
         call<bool>(functions_.ggml_backend_buffer_is_host_, owner.buffer);
}

bool Library::is_readable(const Node& owner) const {
  if (is_host(owner)) return true;
  const std::string_view kind =
      call<const char*>(functions_.ggml_backend_buffer_name_, owner.buffer);
  return usage(owner) != Usage::weights && !kind.starts_with("CPU") && !kind.starts_with("AMX");
}

void Library::read(const Node& node, std::int64_t offset, std::span<std::byte> target) const {
  call<void>(functions_.ggml_backend_tensor_get_, node.address, target.data(),
             static_cast<std::size_t>(offset), target.size());
}

}  // namespace tensorblame::ggml
