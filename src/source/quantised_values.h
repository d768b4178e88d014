#pragma once

#include "kernels/quantised.h"
#include "source/file.h"
#include "source/source.h"

namespace tensorblame {

/// `bytes` are the tensor's blocks, and lie in `file`.
std::shared_ptr<const Values> quantised_values(std::shared_ptr<const Mapping> file, Bytes bytes,
                                               const QuantisedType& type, Dims shape);

}  // namespace tensorblame
