#include <doctest/doctest.h>

#include <random>
#include <thread>

#include "scratch_folder.h"
#include "source/trace.h"
#include "source/trace_folder.h"
#include "tensorblame/record.h"
#include "tensorblame/tensorblame.h"

using namespace tensorblame;

TEST_CASE_FIXTURE(ScratchFolder, "threads: eight record, trace and watch at once" *
                                     doctest::test_suite("threads")) {
  constexpr int threads = 8;
  constexpr int rounds = 300;
  const auto trace = create_trace_folder("trace");
  recorder::start({trace});
  Debugger debugger({.keep_values = true});
  const RuleId always = debugger.watch("*.x if max > 0");
  std::atomic<int> callbacks = 0;
  debugger.break_on(always,
                    [&](const Hit& hit) { callbacks += debugger.summary(hit.tensor) ? 1 : 0; });
  {
    std::vector<std::jthread> workers;
    workers.reserve(threads);
    for (int thread = 0; thread < threads; ++thread) {
      workers.emplace_back([&, thread] {
        const NameScope scope = debugger.scope("worker" + std::to_string(thread));
        const std::array values{1.0F, -INFINITY, 3.0F};
        std::array<float, 3> result{};
        for (int round = 0; round < rounds; ++round) {
          const RuleId passing = debugger.watch("* if unchanged");
          debugger.record("x", values);
          OpScope op = debugger.op("copy", {values});
          result = values;
          op.outputs({result});
          debugger.unwatch(passing);
          if (round % 50 == 0) debugger.next_step();
          if (round % 99 == 0) debugger.report();
        }
      });
    }
  }
  recorder::finish(trace);
  CHECK(debugger.hit_count(always) == threads * rounds);
  CHECK(callbacks == threads * rounds);
  CHECK(debugger.traces().size() == threads * rounds);
  CHECK(Trace::open(trace).streams.at(0)->ops == 2 * threads * rounds);
}

TEST_CASE("an op that ends by an exception has failed") {
  Debugger debugger;
  debugger.break_on(Severity::error, Action::raise);
  const auto throwing_op = [&] {
    const OpScope op = debugger.op("load", {});
    throw std::out_of_range("no such weight");
  };
  CHECK_THROWS_AS(throwing_op(), std::out_of_range);
  CHECK(debugger.triggered().value().rule == "op_failed");
  const std::array values{NAN};
  CHECK_THROWS_AS(debugger.record("x", values), Breakpoint);
  debugger.enable(false);
  CHECK(debugger.record("x", values.data(), {1}).count == 0);
}

TEST_CASE("any text is a rule or an error") {
  std::mt19937 random(1);
  const std::vector<std::string> words{
      "max", ">",      "1e3",       "and",  "not",  "(",     ")",  "if",
      "*",   "/a(/",   "range",     "=",    ",",    "shape", "==", "[",
      "]",   "error:", "unchanged", "rtol", "\xff", "'",     "-"};
  int accepted = 0;
  for (int round = 0; round < 20000; ++round) {
    std::string text;
    for (auto count = random() % 6; count > 0; --count)
      text += words[random() % words.size()] + (random() % 4 != 0 ? " " : "");
    try {
      Rule::parse(text);
      ++accepted;
    } catch (const SyntaxError& error) {
      REQUIRE(std::string_view(error.what()).ends_with('^'));
    }
  }
  CHECK(accepted > 0);
}

TEST_CASE("item checks the range") {
  Tensor tensor(DType::float64, {2});
  tensor.set({0}, 300);
  tensor.set({1}, 0x1p63);
  CHECK(tensor.item<std::int16_t>({0}) == 300);
  CHECK(tensor.item<std::uint64_t>({1}) == std::uint64_t{1} << 63);
  CHECK_THROWS_WITH(tensor.item<std::uint8_t>({0}), "uint8 cannot hold 300");
  CHECK_THROWS_AS(tensor.item<std::int64_t>({1}), Error);
  CHECK_THROWS_AS(tensor.item<float>(), Error);
  const std::array negative{std::int64_t{-1}};
  CHECK_THROWS_AS(Tensor::copy_of(negative).item<unsigned>(), Error);
}

TEST_CASE("a gradient belongs to one tensor") {
  const Tensor gradient(DType::float32, {2});
  for (int round = 0; round < 3; ++round) {
    Tensor tensor(DType::float16, {2});
    CHECK_FALSE(tensor.gradient());
    tensor.set_gradient(gradient);
    CHECK(Tensor(tensor).gradient());
    CHECK_FALSE(tensor.clone().gradient());
  }
  Tensor tensor(DType::float32, {2});
  CHECK_THROWS_AS(tensor.set_gradient(Tensor(DType::float32, {3})), Error);
  Tensor::enable_gradients(false);
  tensor.set_gradient(gradient);
  CHECK_FALSE(tensor.gradient());
  std::jthread([&] { tensor.set_gradient(gradient); }).join();
  CHECK(tensor.gradient());
  Tensor::enable_gradients(true);
  Tensor::clear_all_gradients();
  CHECK_FALSE(tensor.gradient());
}

TEST_CASE_FIXTURE(ScratchFolder, "two scopes record at once, each with its own settings") {
  const auto ops_in = [](const char* folder) {
    int count = 0;
    for (const auto& stream : Trace::open(folder).streams)
      stream->for_each_op({.tensor = [&](const StoredTensor&) { ++count; }});
    return count;
  };
  ScopedRecording whole("whole", {.rules = {"x if max > 48"}});
  ScopedRecording tail("tail", {.last = 10});
  Debugger debugger;
  for (int i = 0; i < 50; ++i) debugger.record("x", std::array{1.0F * i, 1.0F});
  whole.flush();
  CHECK(ops_in("whole") == 50);
  CHECK(std::pair(tail.finish(), whole.finish()) == std::pair(0, 1));
  CHECK(ops_in("tail") == 10);
  CHECK_THROWS_AS(ScopedRecording("whole"), Error);
}
