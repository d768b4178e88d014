#pragma once

#include <unordered_map>
#include <vector>

#include "source/records.h"

namespace tensorblame {

/// Measures how fast weights change from a fixed sample of each, since a full copy would double
/// the model's memory.
class WeightSamples {
 public:
  /// Fills in the update ratio against the last call for this name.
  void measure(const View& weight, StoredTensor& tensor);

 private:
  std::unordered_map<const Name*, std::vector<std::byte>> samples_;
  std::vector<std::byte> latest_;
};

}  // namespace tensorblame
