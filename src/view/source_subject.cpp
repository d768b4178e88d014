#include <chrono>
#include <condition_variable>
#include <thread>

#include "view/snapshot.h"
#include "view/subject.h"

namespace tensorblame::view {
namespace {

using Open = std::function<std::unique_ptr<Source>()>;

class SourceSubject : public Subject {
 public:
  SourceSubject(std::string title, Open open)
      : title_(std::move(title)),
        open_(std::move(open)),
        latest_(std::make_shared<Snapshot>(open_())),
        reader_([this](const std::stop_token& stop) { follow(stop); }) {}

  std::string answer(const Query& query) override {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Snapshot> snapshot = latest_;
    const std::uint64_t generation = generation_;
    was_asked_ = true;
    lock.unlock();
    changed_.notify_all();
    JsonWriter json;
    if (query.topic != "overview") {
      snapshot->answer(json, query);
      return json.str();
    }
    json.object([&] {
      json.field("title", title_);
      json.field("generation", generation);
      snapshot->write_overview_fields(json);
    });
    return json.str();
  }

  std::vector<Query> questions_to_embed(bool with_values) override {
    {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return generation_ > 0; });
    }
    reader_ = {};
    return latest_->questions_to_embed(with_values);
  }

 private:
  void follow(const std::stop_token& stop) {
    for (std::shared_ptr<Snapshot> next = latest_;;) {
      const auto start = std::chrono::steady_clock::now();
      next->read(stop);
      std::unique_lock lock(mutex_);
      if (stop.stop_requested()) return;
      latest_ = next;
      ++generation_;
      changed_.notify_all();
      if (!next->is_running()) return;
      // The run needs the processor more than its viewer does.
      const auto rest =
          std::chrono::milliseconds(500) + 3 * (std::chrono::steady_clock::now() - start);
      do {
        was_asked_ = false;
        changed_.wait_for(lock, stop, rest, [] { return false; });
        if (!changed_.wait(lock, stop, [&] { return was_asked_; })) return;
        lock.unlock();
        next = try_to_open();
        lock.lock();
      } while (next == nullptr);
    }
  }

  /// The folder may be gone for a while, as on a network disk. The last view then stands.
  std::shared_ptr<Snapshot> try_to_open() const {
    try {
      return std::make_shared<Snapshot>(open_());
    } catch (const std::exception&) {
      return nullptr;
    }
  }

  std::string title_;
  Open open_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::shared_ptr<Snapshot> latest_;
  std::uint64_t generation_ = 0;
  bool was_asked_ = false;
  std::jthread reader_;
};

}  // namespace

std::unique_ptr<Subject> source_subject(std::string title, Open open) {
  return std::make_unique<SourceSubject>(std::move(title), std::move(open));
}

}  // namespace tensorblame::view
