#pragma once

#include <ATen/core/ivalue.h>

#include <deque>

#include "operators.h"
#include "pending_op.h"

namespace tensorblame::pytorch {

using Values = c10::ArrayRef<const c10::IValue>;

/// Maps one operator call's arguments and results onto ops: one, or one per index of its lists.
class Call : Speller {
 public:
  void begin(const Operator& op, const Place& place, Values arguments);

  /// With `ops_before`, only what the ops since then have not written is recorded.
  void end(Values results, bool failed, std::optional<std::uint64_t> ops_before);

 private:
  std::string spell() const override;
  void add_argument(PendingOp& pending, const Parameter& parameter, const c10::IValue& value,
                    bool training) const;

  const Operator* operator_ = nullptr;
  Values arguments_;
  std::deque<PendingOp> pending_;
  std::size_t finishing_ = 0;
  std::size_t count_ = 0;
  std::int64_t start_ = 0;
};

}  // namespace tensorblame::pytorch
