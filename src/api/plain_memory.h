// The recorder's adapter for programs with no framework, whose tensors are known only by address.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "source/tensor_names.h"
#include "tensorblame/debugger.h"
#include "tensorblame/event.h"

namespace tensorblame {

Place place_of(const Location& where, std::string_view scope);

/// To record a tensor by name is to say that it is a result.
void record_plain_tensor(std::string_view name, const View& view, const Summary& summary, Role role,
                         const Place& place);

/// An output that no traced op has read was for the program itself, and so is a result too. This is
/// settled when it is overwritten, at each step, and at exit.
void release_unread_outputs();

struct Allocation;

class PlainOp {
 public:
  PlainOp(const OpType* type, std::span<const Named> inputs, const Place& place);
  void finish(std::span<const Named> outputs, std::span<const Summary> summaries,
              const OpTrace& trace, std::int64_t start);

 private:
  Op op_;
  std::vector<View> views_;
  std::vector<Operand> inputs_;
  std::vector<std::shared_ptr<Allocation>> held_;
};

}  // namespace tensorblame
