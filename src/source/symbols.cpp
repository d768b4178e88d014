#include "source/symbols.h"

#include <array>

namespace tensorblame {

Symbols& Symbols::instance() {
  static auto* symbols = new Symbols;  // Never destroyed: other threads may run during exit.
  return *symbols;
}

const Name* Symbols::name(std::string_view text) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = name_index_.find(text); found != name_index_.end()) return found->second;
  const Name& added = names_.emplace_back(Name{name_count_ + 1, std::string(text)});
  name_index_.emplace(added.text, &added);
  name_count_ = added.id;
  return &added;
}

const Site* Symbols::site(const Name* file, std::uint32_t line, const Name* function) {
  const std::scoped_lock lock(mutex_);
  const Site*& site = site_index_[{file, line, function}];
  if (site == nullptr) {
    site = &sites_.emplace_back(Site{site_count_ + 1, file, function, line});
    site_count_ = site->id;
  }
  return site;
}

const Name& Symbols::name_with_id(std::uint32_t id) {
  const std::scoped_lock lock(mutex_);
  return names_.at(id - 1);
}

const Site& Symbols::site_with_id(std::uint32_t id) {
  const std::scoped_lock lock(mutex_);
  return sites_.at(id - 1);
}

void Symbols::remember_source(const Name* file, std::string text) {
  const std::scoped_lock lock(mutex_);
  sources_[file] = std::move(text);
}

std::string Symbols::source_of(const Name* file) {
  const std::scoped_lock lock(mutex_);
  const auto found = sources_.find(file);
  return found != sources_.end() ? found->second : "";
}

void remember_source(const Name* file, std::string text) {
  Symbols::instance().remember_source(file, std::move(text));
}

const Name* intern(std::string_view text) { return Symbols::instance().name(text); }

const Site* intern(std::string_view file, std::uint32_t line, std::string_view function) {
  return Symbols::instance().site(intern(file), line, intern(function));
}

std::string_view name(Phase phase) {
  constexpr std::array names{"forward", "backward", "optimizer", "input"};
  return names.at(static_cast<std::size_t>(phase));
}

}  // namespace tensorblame
