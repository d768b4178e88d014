#include <cuda_runtime.h>
#include <dlfcn.h>

#include <deque>
#include <map>
#include <mutex>

#include "kernels/cuda/kernels.cuh"
#include "tensorblame/error.h"

namespace tensorblame::cuda {
namespace {

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw Error(std::string("CUDA: ") + cudaGetErrorString(status));
}

cudaStream_t handle_of(Stream stream) { return static_cast<cudaStream_t>(stream.handle); }

template <class Function>
Function* driver_function(const char* name) {
  void* const function = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), name);
  if (function == nullptr) throw Error(std::string("CUDA: the driver has no ") + name);
  return reinterpret_cast<Function*>(function);
}

/// Makes a device current, and puts back the thread's own context. `cudaSetDevice` would not do for
/// that: on a thread that had none, it takes memory on device 0. It also relaxes the thread's
/// capture mode, in which an allocation or a wait here would break a graph that another stream is
/// capturing.
class DeviceScope {
 public:
  explicit DeviceScope(int device) {
    static auto* const get_context = driver_function<int(void**)>("cuCtxGetCurrent");
    static auto* const set_context = driver_function<int(void*)>("cuCtxSetCurrent");
    int current = 0;
    check(cudaGetDevice(&current));
    get_context(&context_);
    if (current != device || context_ == nullptr) {
      check(cudaSetDevice(device));
      restore_ = set_context;
    }
    cudaThreadExchangeStreamCaptureMode(&mode_);
  }
  ~DeviceScope() {
    cudaThreadExchangeStreamCaptureMode(&mode_);
    if (restore_ != nullptr) restore_(context_);
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  void* context_ = nullptr;
  int (*restore_)(void*) = nullptr;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

template <class T>
std::shared_ptr<T> on_device(std::size_t bytes) {
  int device = 0;
  void* memory = nullptr;
  check(cudaGetDevice(&device));
  check(cudaMalloc(&memory, std::max<std::size_t>(bytes, 1)));
  return {static_cast<T*>(memory), [device](T* owned) {
            try {
              const DeviceScope scope(device);
              cudaFree(owned);
            } catch (const Error&) {
              // The context is gone, and its memory with it.
            }
          }};
}

/// Where a kernel's blocks meet. Kernels that share one must not overlap.
struct Workspace {
  Workspace(std::size_t jobs, cudaStream_t stream)
      : by_block(on_device<void>(
            std::max(jobs * most_blocks * sizeof(Tally), most_sketch_threads * sizeof(double)))),
        finished(on_device<unsigned>(jobs * sizeof(unsigned))) {
    check(cudaMemsetAsync(finished.get(), 0, jobs * sizeof(unsigned), stream));
  }

  static constexpr std::size_t most_sketch_threads = 256 * threads_per_block;
  std::shared_ptr<void> by_block;
  std::shared_ptr<unsigned> finished;
};
static_assert(sizeof(PairTally) <= sizeof(Tally));

int blocks_for(const PairPlan& plan) {
  Plan elements = plan.reference;
  elements.is_dense = false;  // They are read one at a time.
  return cuda::blocks_for(elements);
}
using cuda::blocks_for;

template <std::size_t Most, class Job, class Result>
void launch_reduce(std::span<const Job> jobs, const Workspace& workspace, Result* results,
                   cudaStream_t stream) {
  Batch<Job, Most> batch{};
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    batch.jobs[i] = jobs[i];
    batch.first_block[i + 1] = batch.first_block[i] + blocks_for(jobs[i]);
  }
  reduce<<<batch.first_block[jobs.size()], threads_per_block, 0, stream>>>(
      batch, static_cast<Result*>(workspace.by_block.get()), workspace.finished.get(), results);
  check(cudaGetLastError());
}

class CudaChannel : public Channel {
 public:
  CudaChannel(Stream stream, std::size_t slots)
      : stream_(stream), workspace_(most_per_launch, handle_of(stream)) {
    void* memory = nullptr;  // Pinned memory has the same address on every device.
    check(cudaHostAlloc(&memory, slots * sizeof(Tally), cudaHostAllocMapped));
    slots_ = {static_cast<Tally*>(memory), [](Tally* owned) { cudaFreeHost(owned); }};
  }

  void launch(std::span<const Plan> plans, std::size_t first_slot) override {
    const DeviceScope scope(stream_.device);
    launch_reduce<most_per_launch>(plans, workspace_, &slot(first_slot), handle_of(stream_));
  }

  void mark() override {
    const DeviceScope scope(stream_.device);
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    markers_.emplace_back(event, cudaEventDestroy);
    check(cudaEventRecord(event, handle_of(stream_)));
  }

  bool has_arrived(bool wait) override {
    const DeviceScope scope(stream_.device);
    cudaEvent_t event = markers_.front().get();
    const cudaError_t status = wait ? cudaEventSynchronize(event) : cudaEventQuery(event);
    if (status == cudaErrorNotReady) {
      cudaGetLastError();
      return false;
    }
    check(status);
    markers_.pop_front();
    return true;
  }

  Tally& slot(std::size_t index) override { return slots_.get()[index]; }

 private:
  Stream stream_;
  Workspace workspace_;
  std::shared_ptr<Tally> slots_;
  std::deque<std::unique_ptr<CUevent_st, cudaError_t (*)(cudaEvent_t)>> markers_;
};

class CudaBackend : public Backend {
 public:
  std::string problem() override {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    cudaGetLastError();
    if (status != cudaErrorInsufficientDriver)
      return status == cudaSuccess ? "" : cudaGetErrorString(status);
    return "there is no NVIDIA driver for CUDA " + std::to_string(CUDART_VERSION / 1000) +
           " or later";
  }

  std::vector<std::string> device_names() override {
    int count = 0;
    check(cudaGetDeviceCount(&count));
    std::vector<std::string> names;
    for (int device = 0; device < count; ++device) {
      cudaDeviceProp properties{};
      check(cudaGetDeviceProperties(&properties, device));
      names.emplace_back(properties.name);
    }
    return names;
  }

  std::unique_ptr<Channel> open(Stream stream, std::size_t slots) override {
    const DeviceScope scope(stream.device);
    return std::make_unique<CudaChannel>(stream, slots);
  }

  bool is_capturing(Stream stream) override {
    const DeviceScope scope(stream.device);
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    const cudaError_t status = cudaStreamIsCapturing(handle_of(stream), &capture);
    if (status ==
        cudaErrorStreamCaptureImplicit) {  // The default stream would join another's capture.
      cudaGetLastError();
      return true;
    }
    check(status);
    return capture != cudaStreamCaptureStatusNone;
  }

  Tally tally(const Plan& plan, Stream stream) override {
    return reduce_now<most_per_launch, Tally>(plan, stream);
  }
  PairTally tally(const PairPlan& plan, Stream stream) override {
    return reduce_now<1, PairTally>(plan, stream);
  }

  std::vector<double> bucket_shares(const Plan& plan, Stream stream) override {
    const auto threads = std::min<std::size_t>(
        std::size_t{1} * blocks_for(plan) * threads_per_block, Workspace::most_sketch_threads);
    std::vector<double> shares(threads);
    with_workspace(stream, [&](const Workspace& workspace, void* /*result*/) {
      auto* on_gpu = static_cast<double*>(workspace.by_block.get());
      fill_buckets<<<threads / threads_per_block, threads_per_block, 0, handle_of(stream)>>>(
          plan, on_gpu);
      check(cudaGetLastError());
      copy(shares.data(), on_gpu, threads * sizeof(double), stream);
    });
    return shares;
  }

  std::shared_ptr<void> allocate(int device, std::size_t bytes) override {
    const DeviceScope scope(device);
    return on_device<void>(bytes);
  }

  void copy(void* target, const void* source, std::size_t bytes, Stream stream) override {
    refuse_in_capture(stream);
    const DeviceScope scope(stream.device);
    check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, handle_of(stream)));
    check(cudaStreamSynchronize(handle_of(stream)));
  }

  void wait(Stream stream) override {
    refuse_in_capture(stream);
    const DeviceScope scope(stream.device);
    check(cudaStreamSynchronize(handle_of(stream)));
  }

 private:
  struct Shared {
    std::mutex mutex;
    std::optional<Workspace> workspace;
    std::shared_ptr<void> result;
  };

  void refuse_in_capture(Stream stream) {
    if (is_capturing(stream))
      throw Error("a tensor cannot be read while its stream is captured into a CUDA graph");
  }

  /// `use` must wait for its kernel, since the next call may be on another stream.
  void with_workspace(Stream stream, auto use) {
    refuse_in_capture(stream);
    Shared& shared = [&]() -> Shared& {
      const std::scoped_lock lock(mutex_);
      return by_device_[stream.device];
    }();
    const std::scoped_lock lock(shared.mutex);
    const DeviceScope scope(stream.device);
    if (shared.result == nullptr) {
      shared.workspace.emplace(1, handle_of(stream));
      shared.result = on_device<void>(sizeof(Tally));
    }
    use(*shared.workspace, shared.result.get());
  }

  template <std::size_t Most, class Result, class Job>
  Result reduce_now(const Job& job, Stream stream) {
    Result result;
    with_workspace(stream, [&](const Workspace& workspace, void* on_gpu) {
      launch_reduce<Most>(std::span(&job, 1), workspace, static_cast<Result*>(on_gpu),
                          handle_of(stream));
      copy(&result, on_gpu, sizeof result, stream);
    });
    return result;
  }

  std::mutex mutex_;
  std::map<int, Shared> by_device_;
};

}  // namespace

Backend* built_backend() {
  static auto* const backend = new CudaBackend;  // Never destroyed: CUDA may be gone by then.
  return backend;
}

}  // namespace tensorblame::cuda
