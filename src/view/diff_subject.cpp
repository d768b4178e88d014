#include <mutex>

#include "report/diff_report.h"
#include "view/pane.h"
#include "view/subject.h"

namespace tensorblame::view {
namespace {

class DiffSubject : public Subject {
 public:
  DiffSubject(std::string title, Diff diff) : title_(std::move(title)), diff_(std::move(diff)) {}

  std::string answer(const Query& query) override {
    if (query.topic == "diff") return diff_json(diff_);
    JsonWriter json;
    if (query.topic == "overview") {
      json.object([&] {
        json.field("title", title_);
        json.field("kind", "diff");
        json.field("first", first_position());
      });
    } else if (query.topic == "slice") {
      const std::scoped_lock lock(mutex_);
      write_slices(json, tensors_of(query.integer("pair")), query);
    } else {
      throw Error("a diff has no " + query.topic);
    }
    return json.str();
  }

  std::vector<Query> questions_to_embed(bool with_values) override {
    std::vector<Query> questions{{"overview"}, {"diff"}};
    if (with_values && diff_.first && diff_.first->values) questions.push_back({"slice"});
    return questions;
  }

 private:
  std::optional<std::size_t> first_position() const {
    const auto is_first = [&](const Pair& pair) {
      return diff_.first && pair.status == Status::diverged &&
             pair.reference_node == diff_.first->reference_node;
    };
    auto found = std::ranges::find_if(diff_.pairs, is_first);
    // The culprit may be an op that has no pair, and then its error shows at the next that does.
    if (found == diff_.pairs.end())
      found = std::ranges::find(diff_.pairs, Status::diverged, &Pair::status);
    return only_if(found != diff_.pairs.end(),
                   static_cast<std::size_t>(found - diff_.pairs.begin()));
  }

  /// Of the first divergence, if no pair is named.
  std::span<const Tensor> tensors_of(std::optional<std::int64_t> number) {
    if (number ? *number < 0 || *number >= std::ssize(diff_.pairs) : !diff_.first)
      throw Error("there is no such pair");
    const Pair* pair = number ? &diff_.pairs[*number] : &*diff_.first;
    if (!pair->values)
      throw Error("This pair has no values to show. Record both sides with --level values.");
    if (pair != loaded_) {
      const auto [reference, candidate] = pair->values();
      tensors_ = {reference, candidate, residual_of(reference, candidate)};
      loaded_ = pair;
    }
    return tensors_;
  }

  std::string title_;
  Diff diff_;
  std::mutex mutex_;
  const Pair* loaded_ = nullptr;
  std::vector<Tensor> tensors_;
};

}  // namespace

std::unique_ptr<Subject> diff_subject(std::string title, Diff diff) {
  return std::make_unique<DiffSubject>(std::move(title), std::move(diff));
}

}  // namespace tensorblame::view
