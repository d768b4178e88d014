#include "view/snapshot.h"

#include <set>

#include "analysis/blame/stored.h"
#include "report/hit_report.h"
#include "report/verdict_report.h"
#include "view/charts.h"
#include "view/pane.h"

namespace tensorblame::view {
namespace {

constexpr std::size_t most_embedded_rows = 600;
constexpr std::size_t most_embedded_panes = 24;
constexpr std::size_t most_embedded_curves = 16;
constexpr std::size_t most_curve_names = 2000;
constexpr std::size_t most_hits = 200;

struct Stopped : std::exception {};

/// Passes a source through `tap` on its way to whoever iterates it, so that one pass serves both.
class Tapped : public Source {
 public:
  Tapped(const Source& inner, std::function<void(Item&)> tap)
      : inner_(inner), tap_(std::move(tap)) {}

  std::vector<std::string> for_each(const std::function<void(Item&)>& visit) const override {
    return inner_.for_each([&](Item& item) {
      tap_(item);
      visit(item);
    });
  }
  std::shared_ptr<const Trace> trace() const override { return inner_.trace(); }

 private:
  const Source& inner_;
  std::function<void(Item&)> tap_;
};

}  // namespace

Snapshot::Snapshot(std::unique_ptr<Source> source) : source_(std::move(source)) {
  const auto trace = source_->trace();
  if (trace == nullptr) return;
  verdict_ = make_verdict(trace);
  is_running_ = verdict_->running;
  constexpr std::uint64_t most_reserved = 1 << 26;
  index_.reserve(std::min((verdict_->ops - std::min(verdict_->ops, verdict_->ops_dropped)) * 3 / 2,
                          most_reserved));
}

void Snapshot::read(const std::stop_token& stop) {
  FlowBuilder flow;
  const Tapped indexed(*source_, [&](Item& item) {
    if (stop.stop_requested()) throw Stopped();
    if (!item.skipped.empty()) return;
    item.summarize();
    flow.add(item);
    const std::scoped_lock lock(mutex_);
    index_.add(item);
  });
  try {
    CheckResult checked = check(indexed, {});
    std::vector<LayerFlow> layers = flow.finish();
    // A checkpoint has no ops, so no NaN in it has a birth to show.
    const bool has_ops =
        std::ranges::any_of(index_.series(), [](auto& x) { return !x.item.op.empty(); });
    std::optional<Verdict> verdict;
    if (source_->trace() == nullptr && has_ops) verdict = make_verdict(*source_);
    const std::scoped_lock lock(mutex_);
    if (verdict) verdict_ = std::move(verdict);
    check_ = std::move(checked);
    flow_ = std::move(layers);
    is_read_ = true;
  } catch (const Stopped&) {
    return;
  } catch (const std::exception& error) {
    const std::scoped_lock lock(mutex_);
    failure_ = error.what();
    is_read_ = true;
  }
}

void Snapshot::write_overview_fields(JsonWriter& json) {
  const std::scoped_lock lock(mutex_);
  json.field("kind", source_->trace() != nullptr ? "trace" : "file");
  json.field("reading", !is_read_);
  json.field("running", is_running_);
  json.field("failure", non_empty(failure_));
  json.field("rows", index_.rows().size());
  json.field("has_steps",
             std::ranges::any_of(index_.rows(), [](auto& row) { return row.step > 0; }));
  json.field("has_flow", !flow_.empty());
  json.field("has_activations", std::ranges::any_of(index_.series(), [](auto& x) {
               return x.item.role == Role::activation;
             }));
  std::set<std::int64_t> ranks;
  for (const auto& [item, follower] : index_.series()) ranks.insert(item.rank);
  ranks.erase(-1);
  json.field("ranks", ranks);
}

std::vector<std::string> Snapshot::curve_names() const {
  std::vector<std::string> names;
  std::set<std::string> seen;
  const auto add = [&](const std::string& name) {
    if (names.size() < most_curve_names && seen.insert(name).second) names.push_back(name);
  };
  if (verdict_ && !verdict_->faults.empty() && verdict_->faults[0].evidence != nullptr) {
    for (const Trend& trend : verdict_->faults[0].evidence->run_up) add(name_of(trend));
  }
  const auto interest = [](const Item& x) {
    return x.is_intermediate ? 0 : x.role == Role::gradient ? 2 : 1;
  };
  for (const int level : {2, 1, 0}) {
    for (const auto& [item, follower] : index_.series()) {
      if (interest(item) == level) add(item.name);
    }
  }
  return names;
}

void Snapshot::write_ranks(JsonWriter& json) const {
  struct Rank {
    std::uint64_t rows = 0;
    std::int32_t last_step = -1;
    std::optional<std::size_t> first_bad;
  };
  std::map<std::int64_t, Rank> ranks;
  std::vector<Rank*> rank_of;
  for (const auto& [item, follower] : index_.series()) rank_of.push_back(&ranks[item.rank]);
  for (std::size_t at = 0; const Index::Row& row : index_.rows()) {
    Rank& rank = *rank_of[row.series];
    ++rank.rows;
    rank.last_step = row.step;
    if (row.is_bad() && !rank.first_bad) rank.first_bad = at;
    ++at;
  }
  ranks.erase(-1);
  json.array(ranks, [&](const auto& entry) {
    const Rank& rank = entry.second;
    json.object([&] {
      json.field("rank", entry.first);
      json.field("rows", rank.rows);
      json.field("last_step", rank.last_step);
      rank.first_bad ? write_reference(json.key("first_bad"), index_, *rank.first_bad)
                     : json.field("first_bad", std::nullopt);
    });
  });
}

const Tensor& Snapshot::values_of(std::size_t row) {
  if (!loaded_ || loaded_->first != row) {
    const auto values = index_.item(row).values;
    if (values == nullptr)
      throw Error("Only a summary was kept. Record with --level values to see the elements.");
    loaded_.emplace(row, values->load());
  }
  return loaded_->second;
}

void Snapshot::write_tensor(JsonWriter& json, std::size_t row) {
  json.object([&] {
    write_row_fields(json, index_, row);
    json.field("has_values", index_.item(row).values != nullptr);
    write_limits(json.key("limits"), index_.series_of(row).dtype);
  });
}

void Snapshot::answer(JsonWriter& json, const Query& query) {
  const std::scoped_lock lock(mutex_);
  const std::string& topic = query.topic;
  if (topic == "verdict")
    return verdict_ ? write_verdict(json, *verdict_) : json.value(std::nullopt);
  if (topic == "check")
    return check_ ? write_check(json, *check_, first_hits(check_->hits.hits(), most_hits))
                  : json.value(std::nullopt);
  if (topic == "grid") return write_grid(json, index_, flow_, query);
  if (topic == "curve") return write_curve(json, index_, flow_, query);
  if (topic == "names") return json.value(curve_names());
  if (topic == "ranks") return write_ranks(json);
  if (topic == "rows") return write_rows(json, index_, query);
  if (topic == "tensor") return write_tensor(json, find_row(index_, query));
  if (topic == "histogram") return write_histogram(json, values_of(find_row(index_, query)));
  if (topic == "slice") return write_slices(json, {&values_of(find_row(index_, query)), 1}, query);
  if (topic == "excerpt") {
    std::vector<std::size_t> rows = rows_to_embed();
    std::ranges::sort(rows);
    return json.array(rows, [&](std::size_t row) { write_tensor(json, row); });
  }
  if (topic != "rule") throw Error("a source has no " + topic);
  if (!trial_ || trial_->text() != query.text("rule")) trial_.emplace(query.text("rule"));
  trial_->go_on(index_);
  trial_->write(json, index_);
}

std::vector<std::size_t> Snapshot::rows_to_embed() const {
  const std::vector<Index::Row>& rows = index_.rows();
  std::vector<std::size_t> chosen;
  std::set<std::size_t> seen;
  const auto choose = [&](std::size_t row, std::size_t most) {
    if (chosen.size() < most && seen.insert(row).second) chosen.push_back(row);
  };
  std::set<std::pair<std::int64_t, std::int64_t>> hops;
  for (const Entry& fault : verdict_ ? std::span(verdict_->faults) : std::span<const Entry>()) {
    for (const Hop& hop : fault.finding.path)
      hops.emplace(hop.op_index, hop.rank >= 0 ? hop.rank : fault.rank);
  }
  for (const bool only_paths : {true, false}) {
    for (std::size_t at = 0; at < rows.size(); ++at) {
      if (rows[at].marks != 0 &&
          (only_paths ? hops.contains({index_.op_index(at), index_.series_of(at).rank})
                      : rows[at].is_bad()))
        choose(at, most_embedded_rows / 4);
    }
  }
  for (std::size_t at = chosen.empty() ? 0 : chosen.front(); at-- > 0;)
    choose(at, most_embedded_rows * 3 / 4);
  for (std::size_t at = rows.size(); at-- > 0;) choose(at, most_embedded_rows);
  return chosen;
}

std::vector<Query> Snapshot::questions_to_embed(bool with_values) {
  const std::scoped_lock lock(mutex_);
  if (!failure_.empty()) throw Error(failure_);
  std::vector<Query> questions{{"overview"}, {"verdict"}, {"check"},
                               {"ranks"},    {"excerpt"}, {"curve"}};
  for (const char* kind :
       {"activations", "ops", "backward", "weights", "gradients", "updates", "ranks"})
    questions.push_back({"grid", {{"kind", kind}}});
  questions.push_back({"curve", {{"name", "loss"}, {"stat", "mean"}}});
  const std::vector<std::string> names = curve_names();
  for (const std::string& name : names | std::views::take(most_embedded_curves))
    questions.push_back({"curve", {{"name", name}, {"stat", "abs_max"}}});
  const std::vector<std::size_t> rows = rows_to_embed();
  for (const std::size_t row : rows | std::views::take(most_embedded_panes)) {
    const Item item = index_.item(row);
    if (item.values == nullptr || item.summary->count == 0) continue;
    Query pane{"histogram", {{"name", item.name}, {"index", std::to_string(item.index)}}};
    if (item.rank >= 0) pane.parameters["rank"] = std::to_string(item.rank);
    questions.push_back(pane);
    if (with_values) questions.push_back({"slice", pane.parameters});
  }
  return questions;
}

}  // namespace tensorblame::view
