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

std::string op_output_name(const Name* op, const Place& place, std::size_t slot) {
  if (const Name* node = graph_node(place))
    return slot > 0 ? node->text + "." + std::to_string(slot) : node->text;
  return op_output_name(text_of(place.module), text_of(known_as(op, place)), slot);
}

}  // namespace tensorblame
