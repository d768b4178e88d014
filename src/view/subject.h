#pragma once

#include <functional>
#include <memory>
#include <string>

#include "analysis/diff/diff.h"
#include "view/query.h"

namespace tensorblame::view {

/// What a page shows: one source, or the diff of two. It may be asked from any thread.
class Subject {
 public:
  virtual ~Subject() = default;

  /// One JSON document. Throws an `Error` that is fit to show.
  virtual std::string answer(const Query& query) = 0;

  /// The questions whose answers a self-contained page holds. It waits until they are final.
  virtual std::vector<Query> questions_to_embed(bool with_values) = 0;
};

/// It returns as soon as the source is open, and reads it in the background. A run that is still
/// going is opened again for as long as someone keeps asking.
std::unique_ptr<Subject> source_subject(std::string title,
                                        std::function<std::unique_ptr<Source>()> open);

std::unique_ptr<Subject> diff_subject(std::string title, Diff diff);

}  // namespace tensorblame::view
