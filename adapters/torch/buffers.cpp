#include "buffers.h"

#include <c10/util/flat_hash_map.h>

#include <optional>
#include <unordered_map>

#include "tensorblame/fork_safe_mutex.h"

namespace tensorblame::pytorch {
namespace {

/// Weak references keep a freed storage's address from being reused while it is listed, and do not
/// keep its data.
class Buffers {
 public:
  static Buffers& instance() {
    static auto* buffers = new Buffers;
    return *buffers;
  }

  void attach(const at::TensorBase& tensor, c10::StorageImpl* storage, Operand& operand) {
    std::unique_lock lock(mutex_);
    Entry& entry = find_or_add(storage);
    entry.attach(operand);
    if (entry.names_checked == names_version_ || !tensor.requires_grad()) return;
    entry.names_checked = names_version_;
    const auto named = parameter_names_.find(tensor.unsafeGetTensorImpl());
    // A freed parameter's address may now be that of a view, which under no_grad is a leaf too.
    if (named == parameter_names_.end() || !tensor.is_leaf() || tensor.is_view()) return;
    const Name* name = named->second;
    lock.unlock();
    recorder::label(*operand.buffer, Role::weight, name);
  }

  bool attach_if_known(c10::StorageImpl* storage, Operand& operand) {
    const std::scoped_lock lock(mutex_);
    if (entries_.count(storage) == 0) return false;
    find_or_add(storage).attach(operand);
    return true;
  }

  void name_parameter(const c10::TensorImpl* tensor, const Name* name) {
    const std::scoped_lock lock(mutex_);
    parameter_names_[tensor] = name;
    ++names_version_;
  }

  std::int64_t live_bytes() {
    const std::scoped_lock lock(mutex_);
    if (keepers == 0) sweep();
    std::size_t bytes = 0;
    for (const auto* entries : {&young_, &old_}) {
      for (const Entry* entry : *entries) {
        if (!entry->storage->expired()) bytes += entry->storage->_unsafe_get_target()->nbytes();
      }
    }
    return static_cast<std::int64_t>(bytes);
  }

  void forget(Staleness staleness) {
    const std::scoped_lock lock(mutex_);
    // Entries stay, since another thread may be inside an op that points at them.
    for (auto& [storage, entry] : entries_)
      entry->staleness = std::max(entry->staleness, staleness);
  }

  std::atomic<int> keepers = 0;

 private:
  struct Entry {
    std::uint32_t names_checked = 0;
    Staleness staleness = Staleness::none;
    std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> storage;
    std::shared_ptr<Buffer> on_device;  ///< In place of `buffer`. Queued ops outlive the entry.
    Buffer buffer;

    void attach(Operand& operand) {
      if (on_device != operand.owner) operand.owner = on_device;
      operand.buffer = on_device != nullptr ? on_device.get() : &buffer;
    }
  };

  Entry& find_or_add(c10::StorageImpl* storage) {
    const auto found = entries_.find(storage);
    if (found == entries_.end()) return add(storage);
    Entry& entry = *found->second;
    if (entry.staleness != Staleness::none) [[unlikely]] {
      Buffer& buffer = entry.on_device != nullptr ? *entry.on_device : entry.buffer;
      const Buffer old = std::exchange(
          buffer, {.name = buffer.name, .role = buffer.role, .replica_of = buffer.replica_of});
      if (std::exchange(entry.staleness, Staleness::none) == Staleness::steps && !old.blank)
        std::tie(buffer.dtype, buffer.taint) = std::tie(old.dtype, old.taint);
    }
    return entry;
  }

  Entry& add(c10::StorageImpl* storage) {
    if (keepers == 0) retire_some(storage->sym_nbytes().maybe_as_int().value_or(0));
    if (spare_.empty()) {
      for (Entry& entry : slabs_.emplace_back(1024)) spare_.push_back(&entry);
    }
    Entry* entry = spare_.back();
    spare_.pop_back();
    auto strong = c10::intrusive_ptr<c10::StorageImpl>::reclaim(storage);
    entry->storage.emplace(strong);
    strong.release();  // Borrowed, as a second strong reference can need the GIL.
    if (storage->device().is_cuda()) entry->on_device = std::make_shared<Buffer>();
    entries_.emplace(storage, entry);
    young_.push_back(entry);
    return *entry;
  }

  bool retire(Entry* entry) {
    if (!entry->storage->expired()) return false;
    entries_.erase(entry->storage->_unsafe_get_target());
    *entry = {};
    spare_.push_back(entry);
    return true;
  }

  /// Most storages die young, and are found while they are still in the cache. A dead one that is
  /// kept splits the heap's free space, so large allocations pay for looking sooner.
  void retire_some(std::size_t allocated) {
    constexpr std::size_t nursery = 16;
    constexpr std::size_t bytes_per_look = 4096;
    bytes_since_sweep_ += allocated;
    const bool is_due = bytes_since_sweep_ > bytes_per_look * (old_.size() + nursery);
    if (young_.size() < nursery && !is_due) return;
    for (Entry* entry : young_) {
      if (!retire(entry)) old_.push_back(entry);
    }
    young_.clear();
    if (old_.size() < next_sweep_ && !is_due) return;
    sweep();
  }

  void sweep() {
    // Each look is two misses of the cache, which can overlap with those of the others.
    for (const Entry* entry : old_) __builtin_prefetch(entry->storage->_unsafe_get_target());
    std::erase_if(old_, [this](Entry* entry) { return retire(entry); });
    next_sweep_ = old_.size() * 3 / 2 + 64;
    bytes_since_sweep_ = 0;
  }

  LightMutex& mutex_ = fork_safe_mutex<Buffers>();
  ska::flat_hash_map<c10::StorageImpl*, Entry*> entries_;
  std::uint32_t names_version_ = 0;
  std::vector<Entry*> young_, old_, spare_;
  std::vector<std::vector<Entry>> slabs_;
  std::size_t next_sweep_ = 0;
  std::size_t bytes_since_sweep_ = 0;
  std::unordered_map<const c10::TensorImpl*, const Name*> parameter_names_;
};

}  // namespace

void attach_buffer(const at::TensorBase& tensor, c10::StorageImpl* storage, Operand& operand) {
  Buffers::instance().attach(tensor, storage, operand);
}

bool attach_buffer_if_known(c10::StorageImpl* storage, Operand& operand) {
  return Buffers::instance().attach_if_known(storage, operand);
}

void name_parameter(const c10::TensorImpl* tensor, const Name* name) {
  Buffers::instance().name_parameter(tensor, name);
}

std::int64_t live_bytes() { return Buffers::instance().live_bytes(); }

KeepBuffers::KeepBuffers() { ++Buffers::instance().keepers; }
KeepBuffers::~KeepBuffers() { --Buffers::instance().keepers; }

void forget_buffers(Staleness staleness) { Buffers::instance().forget(staleness); }

}  // namespace tensorblame::pytorch
