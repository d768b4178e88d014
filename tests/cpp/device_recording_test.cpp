// The ring and the recorder, over a simulated GPU whose work runs as late as it may.
#include <doctest/doctest.h>

#include <numeric>
#include <random>

#include "analysis/blame/verdict.h"
#include "backends.h"
#include "kernels/cuda/ring.h"
#include "scratch_folder.h"
#include "source/source.h"
#include "source/trace_folder.h"
#include "tensorblame/recorder.h"

using namespace tensorblame;

namespace {

/// The recorder keeps its rings from one recording to the next.
SimulatedGpu& lasting_gpu() {
  static auto* const gpu = new SimulatedGpu;
  return *gpu;
}

/// A framework with a stream-ordered allocator, which scribbles on memory as soon as it is freed.
class Program {
 public:
  struct Array {
    std::shared_ptr<std::vector<float>> memory;
    std::shared_ptr<Buffer> buffer = std::make_shared<Buffer>();
  };

  explicit Program(recorder::Level level = recorder::Level::stats) {
    gpu.reset();
    trace_ = create_trace_folder("trace");
    recorder::start({.trace = trace_, .level = level});
  }
  ~Program() {
    recorder::finish_all();
    cuda::use_backend(nullptr);
  }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  SimulatedGpu& gpu = lasting_gpu();
  cuda::Stream stream;

  Array allocate(std::size_t size) {
    return {{new std::vector<float>(size), [this, on = stream](std::vector<float>* freed) {
               pool_.emplace_back(freed);
               if (!gpu.has_failed) gpu.enqueue(on, [freed] { std::ranges::fill(*freed, NAN); });
             }}};
  }

  Operand operand(const Array& array, Access access) const {
    Operand result{.buffer = array.buffer.get(),
                   .owner = array.buffer,
                   .view = *array.memory,
                   .argument = "self",
                   .access = access};
    result.view.device = {Device::Kind::cuda, stream.device};
    result.view.stream = stream.handle;
    result.base = result.view.bytes();
    result.capacity = result.view.size() * 4;
    return result;
  }

  /// `function(x, i)` gives element i from the input's.
  Array map(std::string_view name, const Array& input, auto function, bool in_place = false,
            std::optional<double> constant = {}) {
    const Array output = in_place ? input : allocate(input.memory->size());
    std::vector inputs{operand(input, in_place ? Access::updated : Access::read)};
    if (constant) inputs.push_back({.constant = *constant, .argument = "value"});
    Operand written = operand(output, Access::written);
    Op op{.type = op_type(name),
          .place = {.site = intern("program.cpp", ++line_, "")},
          .inputs = inputs};
    if (in_place) recorder::prepare(op);
    gpu.enqueue(stream, [from = input.memory.get(), to = output.memory.get(), function] {
      for (std::size_t i = 0; i < to->size(); ++i) (*to)[i] = function((*from)[i], i);
    });
    op.outputs = {&written, 1};
    recorder::record(op);
    return output;
  }

  Array iota(std::size_t size) {
    return map("arange", allocate(size),
               [](float /*x*/, std::size_t i) { return static_cast<float>(i); });
  }

  void use_as_loss(const Array& array) {
    recorder::reach({}, operand(array, Access::read), Result::loss);
  }

  Verdict verdict() {
    recorder::finish_all();
    return make_verdict(std::make_shared<Trace>(Trace::open(trace_)));
  }

  std::vector<Item> items(std::string_view op) {
    std::vector<Item> found;
    source_of(verdict().trace)->for_each([&](Item& item) {
      if (item.op == op) found.push_back(item);
    });
    return found;
  }

 private:
  ScratchFolder scratch_;
  std::filesystem::path trace_;
  std::vector<std::unique_ptr<std::vector<float>>> pool_;
  std::uint32_t line_ = 0;
};

float add_one(float x, std::size_t /*index*/) { return x + 1; }

}  // namespace

TEST_CASE("a ring gives back each summary in order, however it is driven") {
  SimulatedGpu gpu;
  std::mt19937 random(1);
  std::vector<float> values(5000);
  std::iota(values.begin(), values.end(), 0.0F);
  for (const std::size_t slots : {1, 7, 64, 1000}) {
    cuda::Ring ring(gpu, {}, slots);
    std::size_t added = 0;
    for (std::size_t taken = 0; taken < values.size();) {
      switch (random() % 8) {
        case 0: gpu.run({}); break;
        case 1: random() % 8 == 0 ? ring.send() : ring.launch(); break;
        case 2:
          for (const bool wait = random() % 16 == 0;
               taken < added && ring.has(1, wait) && random() % 8 != 0;)
            REQUIRE(ring.take().max == values[taken++]);
          break;
        default:
          if (added < values.size() && ring.room() > 0)
            ring.add(*cuda::Plan::in_memory_order(View(&values[added++], {1})));
      }
      REQUIRE(ring.room() == slots - (added - taken));
    }
    gpu.run({});
  }
}

TEST_CASE("the host does not wait per op, and freed memory is not read") {
  for (const std::size_t size : {16, 4096}) {
    Program program;
    constexpr int ops = 20000;
    {
      auto x = program.iota(size);
      for (int i = 0; i < ops; ++i) x = program.map("add", x, add_one);
    }
    CHECK(program.gpu.waits <= ops / 4000);
    const auto items = program.items("add");
    REQUIRE(items.size() == ops);
    for (int i = 0; i < ops; ++i) REQUIRE(items[i].summary->min == i + 1);
  }
}

TEST_CASE("the tensors of one call share kernels") {
  Program program;
  std::vector<Program::Array> list(160, program.iota(8));
  const int launches = program.gpu.launches;
  recorder::begin_batch();
  for (auto& array : list) array = program.map("add", array, add_one);
  recorder::end_batch();
  list.clear();
  CHECK(program.gpu.launches - launches == 10);
  CHECK(program.items("add").at(159).summary->max == 8);
}

TEST_CASE("once a launch has failed, no summary is given to the wrong op") {
  Program program;
  const auto x = program.iota(8);
  program.gpu.rejects_launches = true;
  CHECK_THROWS(program.map("mul", x, [](float value, std::size_t) { return value * 100; }));
  program.gpu.rejects_launches = false;
  for (int i = 0; i < 40; ++i) CHECK_THROWS(program.map("add", x, add_one));
  CHECK(program.items("arange").at(0).summary->max == 7);
}

TEST_CASE("a tensor is read before it is overwritten") {
  Program program;
  const auto x = program.map("add", program.iota(8), add_one);
  program.map("mul_", x, [](float value, std::size_t) { return value * 100; }, true);
  CHECK(program.items("add").at(0).summary->max == 8);
}

TEST_CASE("a fault on a GPU is blamed on its op, across streams, and a mask is not") {
  for (const auto level :
       {recorder::Level::stats, recorder::Level::sketch, recorder::Level::values}) {
    Program program(level);
    const auto x = program.iota(300);
    const auto masked = program.map(
        "masked_fill", x, [](float value, std::size_t i) { return i > 9 ? -INFINITY : value; },
        false, -INFINITY);
    program.use_as_loss(
        program.map("softmax", masked, [](float value, std::size_t) { return std::exp(value); }));
    const auto inverse =
        program.map("reciprocal", x, [](float value, std::size_t) { return 1 / value; });
    program.gpu.run(program.stream);  // As the program's own event would have it.
    program.stream = {1, &program};
    program.use_as_loss(
        program.map("mul", inverse, [](float value, std::size_t) { return value * 0; }));

    const Verdict verdict = program.verdict();
    REQUIRE(verdict.faults.size() == 1);
    const Finding& fault = verdict.faults[0].finding;
    CHECK(text_of(fault.birth().op) == "reciprocal");
    CHECK(fault.cause == Cause::pole);
    CHECK(fault.birth().index == Dims{0});
    CHECK(fault.birth().readings.at(0).values.zero == 1);
    CHECK(verdict.harmless.size() == 1);
    const Item kept = program.items("reciprocal").at(0);
    CHECK((kept.sketch != nullptr) == (level == recorder::Level::sketch));
    CHECK((kept.values != nullptr && kept.values->load().at({4}) == 0.25) ==
          (level == recorder::Level::values));
  }
}

TEST_CASE("a NaN that was on the GPU before recording began is blamed on the input") {
  Program program;
  const auto given = program.allocate(500);
  (*given.memory)[77] = NAN;
  program.use_as_loss(program.map("add", given, add_one));
  const Finding fault = program.verdict().faults.at(0).finding;
  CHECK(fault.cause == Cause::outside);
  CHECK(fault.birth().index == Dims{77});
}

TEST_CASE("nothing is put on a stream while it is captured") {
  Program program;
  const auto x = program.iota(8);
  program.gpu.capturing.insert(program.stream);
  CHECK(recorder::device_obstacle(program.operand(x, Access::read).view) != nullptr);
  Op op{.type = op_type("add_")};
  recorder::prepare(op);
  recorder::drain();
  program.gpu.capturing.clear();
  CHECK(program.items("arange").at(0).summary->max == 7);
}

TEST_CASE("ops that a failed GPU never reported are listed as not observed") {
  Program program;
  program.iota(8);
  program.gpu.has_failed = true;
  const Verdict verdict = program.verdict();
  CHECK(verdict.unobserved.size() == 1);
}

TEST_CASE("a NaN is blamed when the kernel that refuses it takes the GPU down") {
  Program program;
  const auto scores =
      program.map("sqrt", program.iota(8), [](float x, std::size_t) { return std::sqrt(x - 1); });
  program.gpu.run(program.stream);
  const auto drawn = program.map("multinomial", scores, add_one);
  program.gpu.has_failed = true;
  const Verdict verdict = program.verdict();
  const Finding& fault = verdict.faults.at(0).finding;
  CHECK(fault.birth().op->text == "sqrt");
  CHECK(fault.harm.result == Result::failure);
}

TEST_CASE("a tensor moves to a device and back") {
  const std::vector<std::int64_t> values{1, 2, 3, INT64_MAX, 5, 6};
  on_each_backend([&](Placer& place) {
    const Device device = place(values).device;
    const Tensor moved = Tensor::copy_of(View(values.data(), {2, 3})).to(device);
    CHECK(moved.clone().device() == device);
    CHECK(moved.item<std::int64_t>({1, 0}) == INT64_MAX);
    CHECK(moved.select(1, 2).summary().mean == 4.5);
    CHECK(moved.slice(1, 1, 3).to("cpu").to_float32() == std::vector<float>{2, 3, 5, 6});
  });
}
