#pragma once

#include "formats/protobuf.h"

namespace tensorblame {

/// Fills in what a TensorProto says of a tensor, under one of TensorFlow's debug modes.
void read_debug_tensor(const Message& proto, std::uint64_t mode, Item& item);

}  // namespace tensorblame
