#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <string_view>
#include <tuple>
#include <unordered_map>

#include "tensorblame/fork_safe_mutex.h"
#include "tensorblame/place.h"

namespace tensorblame {

/// The names and sites that this process has interned.
class Symbols {
 public:
  static Symbols& instance();

  const Name* name(std::string_view text);
  const Site* site(const Name* file, std::uint32_t line, const Name* function);

  std::uint32_t name_count() const { return name_count_.load(std::memory_order_acquire); }
  std::uint32_t site_count() const { return site_count_.load(std::memory_order_acquire); }
  const Name& name_with_id(std::uint32_t id);
  const Site& site_with_id(std::uint32_t id);

  void remember_source(const Name* file, std::string text);
  /// Empty unless it was given.
  std::string source_of(const Name* file);

 private:
  LightMutex& mutex_ = fork_safe_mutex<Symbols>();
  std::deque<Name> names_;
  std::deque<Site> sites_;
  std::unordered_map<std::string_view, const Name*> name_index_;
  std::map<std::tuple<const Name*, std::uint32_t, const Name*>, const Site*> site_index_;
  std::unordered_map<const Name*, std::string> sources_;
  std::atomic<std::uint32_t> name_count_ = 0;
  std::atomic<std::uint32_t> site_count_ = 0;
};

}  // namespace tensorblame
