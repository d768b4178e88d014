#include "source/trace.h"

#include <doctest/doctest.h>

#include <fstream>
#include <random>

#include "scratch_folder.h"
#include "source/stream_writer.h"
#include "source/trace_folder.h"

using namespace tensorblame;
namespace fs = std::filesystem;

namespace {

StoredOp make_op(std::uint64_t index) {
  std::mt19937_64 random(index);
  StoredOp op{.index = index,
              .name = intern("op " + std::to_string(random() % 50)),
              .place = {intern("model.py", random() % 90, "forward")},
              .step = static_cast<std::int64_t>(random() >> (16 + random() % 48)),
              .start = -static_cast<std::int64_t>(index),
              .inputs = std::vector<ValueId>(random() % 4, {index - 1, 2})};
  const std::array values{static_cast<double>(random()), 1.5};
  op.outputs.resize(random() % 3, {DType::float64, {2}, {}, summarize(values)});
  return op;
}

void write_ops(StreamWriter& writer, std::uint64_t count) {
  for (std::uint64_t index = 1; index <= count; ++index) writer.write(make_op(index));
}

/// The indices of the ops that can be read, each of which must be as it was written.
std::vector<std::uint64_t> read_back(const Stream& stream, std::int64_t* damaged = nullptr) {
  std::vector<std::uint64_t> indices;
  const std::int64_t count = stream.for_each_op({[&](const StoredOp& got) {
    const StoredOp want = make_op(got.index);
    REQUIRE(text_of(got.name) == text_of(want.name));
    REQUIRE(got.place.site->line == want.place.site->line);
    REQUIRE(std::tie(got.step, got.start, got.inputs) ==
            std::tie(want.step, want.start, want.inputs));
    REQUIRE(got.outputs.size() == want.outputs.size());
    if (!got.outputs.empty()) REQUIRE(got.outputs[0].summary.std == want.outputs[0].summary.std);
    indices.push_back(got.index);
  }});
  if (damaged != nullptr) *damaged = count;
  return indices;
}

void overwrite(const fs::path& path, std::streamoff offset, std::string_view bytes) {
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  file.seekp(offset);
  file << bytes;
}

}  // namespace

TEST_CASE_FIXTURE(ScratchFolder,
                  "a trace reads back while it is written, and when its writer is gone") {
  const fs::path folder = create_trace_folder("trace");
  {
    StreamWriter writer(folder, {});
    write_ops(writer, 5000);
    const Trace live = Trace::open(folder);
    CHECK(live.streams.at(0)->running);
    CHECK(read_back(*live.streams[0]).size() == 5000);
  }
  const Trace dead = Trace::open(folder);
  std::int64_t damaged = -1;
  CHECK_FALSE((dead.streams.at(0)->running || dead.streams[0]->end));
  CHECK(read_back(*dead.streams[0], &damaged).size() == 5000);
  CHECK(damaged == 0);
  CHECK(dead.streams[0]->ops == 5000);
}

TEST_CASE_FIXTURE(ScratchFolder, "damage costs one block and is counted") {
  std::mt19937_64 random(1);
  for (int round = 0; round < 12; ++round) {
    const fs::path folder = create_trace_folder(std::to_string(round));
    StreamWriter(folder, {}).finish({});
    {
      StreamWriter writer(folder, {});
      write_ops(writer, 6000);
      writer.finish({});
    }
    const Trace trace = Trace::open(folder);
    const Stream& stream = *trace.streams.at(1);
    overwrite(stream.folder / "ops-000001", static_cast<std::streamoff>(16 + random() % 60000),
              std::string(200, round % 2 == 0 ? '\0' : 'x'));
    std::int64_t damaged = 0;
    const auto indices = read_back(stream, &damaged);
    CHECK(damaged == 1);
    CHECK(indices.back() == 6000);
    CHECK(indices.size() < 6000);
    CHECK(indices.size() > 5000);
  }
}

TEST_CASE_FIXTURE(ScratchFolder,
                  "a budget keeps the first and the latest ops, and counts the rest") {
  const fs::path folder = create_trace_folder("trace");
  StreamWriter writer(folder, {}, {1 << 20});
  write_ops(writer, 40000);
  writer.finish({});
  const Trace trace = Trace::open(folder);
  const auto indices = read_back(*trace.streams.at(0));
  CHECK(indices.front() == 1);
  CHECK(indices.back() == 40000);
  CHECK(indices.size() < 20000);
  CHECK(indices.size() + trace.streams[0]->ops_dropped == 40000);
}

TEST_CASE_FIXTURE(ScratchFolder, "a later format is refused by name") {
  const fs::path folder = create_trace_folder("trace");
  StreamWriter(folder, {}).finish({});
  overwrite(Trace::open(folder).streams.at(0)->folder / "journal-000000", 8, "\x09");
  CHECK_THROWS_WITH(Trace::open(folder), doctest::Contains("has trace format 9"));
}

TEST_CASE("any bytes decode or are refused") {
  std::mt19937_64 random(2);
  const StoredSymbols symbols;
  int refused = 0;
  for (int round = 0; round < 20000; ++round) {
    std::vector<std::byte> bytes(random() % 200);
    for (std::byte& byte : bytes)
      byte = static_cast<std::byte>(random() % 8 == 0 ? random() : random() % 2);
    try {
      Decoder(bytes, symbols).decode<Finding>();
    } catch (const Error&) {
      ++refused;
    }
  }
  CHECK(refused > 0);
  CHECK(refused < 20000);
}
