#include "source/tensor_names.h"

namespace tensorblame {

std::string op_output_name(std::string_view module, std::string_view op, std::size_t slot) {
  if (const auto colons = op.rfind("::"); colons != std::string_view::npos)
    op.remove_prefix(colons + 2);
  std::string name(module);
  if (!module.empty()) name += ':';
  name += op;
  if (slot > 0) name.append(".").append(std::to_string(slot));
  return name;
}

std::string op_output_name(const StoredOp& op, std::size_t slot) {
  return op_output_name(text_of(op.place.module), text_of(known_as(op.name, op.place)), slot);
}

}  // namespace tensorblame
