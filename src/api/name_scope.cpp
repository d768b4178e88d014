#include "api/debugger_state.h"

namespace tensorblame {
namespace {

struct OpenScope {
  std::uint64_t id;
  const Debugger* debugger;
  std::string path;
};
thread_local std::vector<OpenScope> open_scopes;
std::atomic<std::uint64_t> scopes_opened = 0;

}  // namespace

std::string_view current_scope(const Debugger& debugger) {
  const auto innermost =
      std::ranges::find(open_scopes.rbegin(), open_scopes.rend(), &debugger, &OpenScope::debugger);
  return innermost != open_scopes.rend() ? std::string_view(innermost->path) : std::string_view();
}

std::string scoped(std::string_view scope, std::string_view name) {
  return scope.empty() ? std::string(name) : std::string(scope).append(".").append(name);
}

NameScope::NameScope(const Debugger& debugger, std::string_view name) : id_(++scopes_opened) {
  open_scopes.push_back({id_, &debugger, scoped(current_scope(debugger), name)});
}

void NameScope::leave() const {
  std::erase_if(open_scopes, [this](const OpenScope& scope) { return scope.id == id_; });
}

}  // namespace tensorblame
