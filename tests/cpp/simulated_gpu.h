// A GPU on the CPU. It runs the threads' own code over a small grid, and runs a stream's work only
// when that is waited for or let through, as late as a real one may.
#pragma once

#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "kernels/cuda/backend.h"
#include "kernels/cuda/device.h"
#include "tensorblame/error.h"

class SimulatedGpu : public tensorblame::cuda::Backend {
  using Stream = tensorblame::cuda::Stream;
  using Plan = tensorblame::cuda::Plan;
  using Tally = tensorblame::cuda::Tally;

 public:
  SimulatedGpu() { tensorblame::cuda::use_backend(this); }
  ~SimulatedGpu() override { tensorblame::cuda::use_backend(nullptr); }
  SimulatedGpu(const SimulatedGpu&) = delete;
  SimulatedGpu& operator=(const SimulatedGpu&) = delete;

  int launches = 0;
  int waits = 0;
  bool has_failed = false;
  bool rejects_launches = false;
  std::set<Stream> capturing;

  /// Drops all work, and becomes the back end again.
  void reset() {
    work_.clear();
    launches = waits = 0;
    has_failed = false;
    tensorblame::cuda::use_backend(this);
  }

  void enqueue(Stream stream, std::function<void()> work) {
    if (has_failed) throw tensorblame::Error("CUDA: an illegal memory access was encountered");
    if (capturing.contains(stream)) throw std::logic_error("the capture was broken");
    work_[stream].push_back(std::move(work));
  }

  void run(Stream stream) {
    for (const auto& work : std::exchange(work_[stream], {})) work();
  }

  std::string problem() override { return {}; }
  std::vector<std::string> device_names() override { return {"simulated"}; }
  bool is_capturing(Stream stream) override { return capturing.contains(stream); }

  std::unique_ptr<tensorblame::cuda::Channel> open(Stream stream, std::size_t slots) override {
    return std::make_unique<Channel>(*this, stream, slots);
  }

  Tally tally(const Plan& plan, Stream stream) override { return wait(stream), add_up(plan); }
  tensorblame::cuda::PairTally tally(const tensorblame::cuda::PairPlan& plan,
                                     Stream stream) override {
    return wait(stream), add_up(plan);
  }

  std::vector<double> bucket_shares(const Plan& plan, Stream stream) override {
    wait(stream);
    std::vector<double> shares(std::size_t{3} * tensorblame::cuda::bucket_count);
    for (std::int64_t i = 0; i < std::ssize(shares); ++i)
      shares[i] = bucket_share_of(plan, {i, std::ssize(shares)});
    return shares;
  }

  std::shared_ptr<void> allocate(int /*device*/, std::size_t bytes) override {
    return {std::aligned_alloc(256, (bytes + 256) / 256 * 256), std::free};
  }

  void copy(void* target, const void* source, std::size_t bytes, Stream stream) override {
    wait(stream);
    std::memcpy(target, source, bytes);
  }

  void wait(Stream stream) override {
    enqueue(stream, [] {});
    ++waits;
    run(stream);
  }

 private:
  template <class Job>
  static decltype(share_of(std::declval<Job>(), {})) add_up(const Job& job) {
    constexpr int threads = 5;
    auto total = share_of(job, {0, threads});
    for (int i = 1; i < threads; ++i) total.add(share_of(job, {i, threads}));
    return total;
  }

  class Channel : public tensorblame::cuda::Channel {
   public:
    Channel(SimulatedGpu& gpu, Stream stream, std::size_t slots)
        : gpu_(gpu), stream_(stream), ring_(slots) {}

    void launch(std::span<const Plan> plans, std::size_t first_slot) override {
      if (gpu_.rejects_launches) throw tensorblame::Error("CUDA: no kernel image is available");
      if (plans.size() > tensorblame::cuda::most_per_launch)
        throw std::logic_error("too many plans");
      gpu_.enqueue(stream_, [this, first_slot, plans = std::vector(plans.begin(), plans.end())] {
        for (std::size_t i = 0; i < plans.size(); ++i) ring_.at(first_slot + i) = add_up(plans[i]);
      });
      ++gpu_.launches;
    }

    void mark() override {
      gpu_.enqueue(stream_, [this] { ++arrived_; });
    }

    bool has_arrived(bool wait) override {
      if (wait && arrived_ == 0) gpu_.wait(stream_);
      if (arrived_ == 0) return false;
      --arrived_;
      return true;
    }

    Tally& slot(std::size_t index) override { return ring_.at(index); }

   private:
    SimulatedGpu& gpu_;
    Stream stream_;
    std::vector<Tally> ring_;
    int arrived_ = 0;
  };

  std::map<Stream, std::deque<std::function<void()>>> work_;
};
