// The part of the recorder that starts and ends recordings, and takes what adapters know.
#include "tensorblame/recorder.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "record/environment.h"
#include "record/state.h"

namespace tensorblame {

std::int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

namespace recorder {
namespace {

std::atomic<Host*> current_host = nullptr;
std::atomic<void (*)()> finishing_callback = nullptr;

}  // namespace

std::atomic<bool> detail::active = false;
std::atomic<bool> detail::open = false;
std::atomic<bool> detail::keeps_values = false;

void start(const Settings& settings) { Locked()->add_recording(settings); }

void finish(const std::filesystem::path& trace) {
  if (const auto callback = finishing_callback.load()) callback();
  Locked state;
  state.drain(true);
  state->finish_if([&](const Recording& recording) { return recording.settings().trace == trace; });
}

void finish_all() {
  if (const auto callback = finishing_callback.load()) callback();
  Locked state;
  state.drain(true);
  state->finish_if([](const Recording& /*recording*/) { return true; });
}

void flush() {
  Locked state;
  state.drain(true);
  for (Recording& recording : state->recordings) recording.flush();
  state.unlock_and_respond(nullptr, {});
}

void before_finishing(void (*callback)()) { finishing_callback = callback; }

bool is_watching() {
  return std::ranges::any_of(Locked()->recordings, [](const Recording& recording) {
    return !recording.settings().rules.empty();
  });
}

bool start_from_environment() {
  static const bool started = [] {
    const std::optional<Settings> settings = settings_from_environment();
    if (!settings) return false;
    start(*settings);
    std::atexit(finish_all);
    return true;
  }();
  return started;
}

void set_host(Host* host) { current_host = host; }

Host* host() { return current_host.load(std::memory_order_acquire); }

void name_source(std::int64_t rank_in_group) { Locked()->sequences.name_source(rank_in_group); }

void set_rank(std::int64_t rank) {
  const Locked state;
  state->process.rank = rank;
  for (Recording& recording : state->recordings) recording.write_progress();
}

void declare_replica(Buffer& buffer, std::int32_t lowest_rank) {
  const Locked state;
  buffer.replica_of = lowest_rank;
}

void observe(const Name* name, Role role, const View& tensor, const Place& place,
             const Summary* summary, const Name* op, std::int64_t replica_of) {
  StoredTensor stored{
      .name = name, .op = op, .role = role, .place = place, .replica_of = replica_of};
  stored.value = {
      tensor.dtype, tensor.shape, {}, summary != nullptr ? *summary : summarize(tensor)};
  Locked state;
  stored.index = ++state->ops;
  stored.step = state->step;
  if (role == Role::weight && tensor.data != nullptr && tensor.device.is_cpu())
    state->samples.measure(tensor, stored);
  state->process.trends.add(stored);
  for (Recording& recording : state->recordings) recording.write(stored, tensor);
  const Operand named{.view = tensor, .argument = name->text};
  state.unlock_and_respond(place.site, {}, {&named, 1});
}

void keep_weight(const Operand& weight) {
  const Locked state;
  for (Recording& recording : state->recordings) recording.keep_weight(weight);
}

void expect_named_outputs() {
  const Locked state;
  for (Recording& recording : state->recordings)
    recording.set_flag(&Progress::names_module_outputs);
}

void note_hit(const Hit& hit) {
  Locked state;
  for (Recording& recording : state->recordings) recording.note_hit(hit);
  state.unlock_and_respond(nullptr, {});
}

void absorb(Buffer& whole, const Buffer& part, std::int64_t offset) {
  const Locked state;
  if (part.writer.op > whole.writer.op) whole.writer = part.writer;
  whole.seen |= part.seen;
  if (part.taint == nullptr) return;
  for (Strand strand : part.taint->strands()) {
    for (Extent& extent : strand.extents)
      extent = {extent.begin + offset, std::min(extent.end, INT64_MAX - offset) + offset};
    add_strand(whole, std::move(strand));
  }
}

void label(Buffer& buffer, Role role, const Name* name) {
  const Locked state;
  buffer.role = role;
  if (name != nullptr) buffer.name = name;
}

void note_unobserved(const Name* what, const Site* site, Missed missed) {
  const Locked state;
  for (Recording& recording : state->recordings) recording.note_unobserved(what, site, missed);
}

void expect_steps() {
  const Locked state;
  state->has_steps = true;
  for (Recording& recording : state->recordings) recording.set_flag(&Progress::has_steps);
}

void complete_step(std::int64_t live_bytes) {
  expect_steps();
  std::optional<Hit> growth;
  {
    const Locked state;
    if (live_bytes >= 0) growth = state->growth.add(state->step, live_bytes);
    state->complete_step();
  }
  if (growth) note_hit(*growth);
}

void expect_scaled_gradients() { Locked()->tracker.expect_scaled_gradients(); }

bool take_bad_update() {
  drain();
  return Locked()->tracker.take_bad_update();
}

std::uint64_t latest_op() { return Locked()->ops; }

Buffer snapshot(const Buffer& buffer) {
  const Locked state;
  Buffer copy = buffer;
  if (buffer.queued_writer.op > buffer.writer.op) {
    copy.writer = buffer.queued_writer;
    copy.blank = false;
    copy.whole.reset();
  }
  return copy;
}

}  // namespace recorder
}  // namespace tensorblame
