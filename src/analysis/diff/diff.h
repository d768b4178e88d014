// Compares two sources, and finds the first op that is wrong by itself.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "source/source.h"
#include "tensorblame/compare.h"

namespace tensorblame {

/// Absolute bounds on a tensor's error. One that is absent takes the default.
struct Bounds {
  std::optional<double> max_abs;
  std::optional<double> mean_abs;
  bool shape_optional = false;
};

struct DiffOptions {
  /// Patterns for the reference's and the candidate's name. Each `*` stands for the same in both.
  std::vector<std::pair<std::string, std::string>> map;
  bool exact = false;
  std::string precision;  ///< The coarsest type that the candidate computes in, if it does not say.
  Bounds bounds;
  std::optional<std::map<std::string, Bounds>> tolerances;  ///< By name. Each must exist.
  std::filesystem::path python;  ///< It runs the replay. Without one, errors are estimated.
};

/// What a diff says of one tensor.
struct Side {
  std::string name;
  std::string op;
  std::string module;
  std::string type;
  Dims shape;
  std::int64_t step = -1;
  std::int64_t time = 0;
  SourceLine line;
  SourceLine inner_line;
};

Side side_of(const Item& item);

enum class Status : std::uint8_t {
  identical,
  noise,
  inconclusive,  ///< Only of a whole diff: no pair diverged, but too little was checked.
  diverged,
};
std::string_view name(Status status);

/// What a pair was judged by, weakest last.
enum class Method : std::uint8_t { bits, bounds, rounding, replay, growth, sketch, statistics };
std::string_view name(Method method);

struct Pair {
  Side reference;
  Side candidate;
  Status status = Status::noise;
  Method method = Method::rounding;
  std::string paired_by;
  std::string
      layout;  ///< How the candidate's elements are arranged, if not as the reference's are.
  double rel_error = Summary::none;
  std::optional<Difference> difference;  ///< If both sides have values.
  double own_error = Summary::none;  ///< What is left of `rel_error` without the inherited part.
  double limit = Summary::none;      ///< The most own error that rounding accounts for.
  Bounds bounds;
  std::string explanation;
  std::size_t reference_node = 0;
  std::size_t candidate_node = 0;
  /// Loads the matched elements of both sides, in one shape. Empty if either has no values.
  std::function<std::pair<Tensor, Tensor>()> values;
};

struct Unpaired {
  Side side;
  bool in_reference = false;
  bool in_neither = false;  ///< Only a tolerance file names it.
  bool is_covered = false;  ///< It feeds a pair that passed, and so was checked through that.
  bool fails = false;
};

/// One reason why a diff with no divergence does not pass.
struct Doubt {
  enum class Kind : std::uint8_t {
    cut_short,         ///< A program crashed, failed or is still running.
    unrecorded,        ///< A trace lacks some of what its program did.
    unread_tensors,    ///< A file has tensors that cannot be decoded.
    few_pairs,         ///< Much of a checkpoint has no pair.
    unchecked_result,  ///< The pairs stop short of the candidate's result.
    loose_limit,       ///< The result is well off, and a fault could have passed as rounding.
  };

  Kind kind;
  std::string reason;
  std::string remedy;
  std::optional<Side> at;  ///< The candidate's node to look at.
};
std::string_view name(Doubt::Kind kind);

/// How far the pairs go, where the reference goes further.
struct Reach {
  Side last;                ///< The candidate's last node that has a pair.
  std::size_t checked = 0;  ///< Of the tensors that the reference computes.
  std::size_t total = 0;
};

struct Diff {
  Status verdict = Status::identical;
  std::vector<Pair> pairs;  ///< In the candidate's order.
  std::optional<Pair> first;
  std::vector<Side> span;    ///< Other nodes of the candidate that may be at fault in place of it.
  std::vector<Pair> inputs;  ///< The pairs that it is computed from.
  std::vector<Unpaired> unpaired;
  std::set<std::int64_t> steps_left_out;  ///< The candidate ran them on other inputs.
  std::vector<Doubt> doubts;
  std::optional<Reach> reach;
  std::vector<std::string> notes;
  std::vector<std::string> unobserved;
  bool by_bounds = false;
  /// The bounds that this run suggests, in the reference's names. Only `suggests` fills it.
  std::vector<std::pair<std::string, Bounds>> suggested;

  int exit_status() const {
    return verdict == Status::diverged ? 1 : verdict == Status::inconclusive ? 2 : 0;
  }
};

/// The least own error that the pairs which passed would have failed at.
struct Sensitivity {
  double typical;  ///< The median.
  const Pair* dullest;
};
std::optional<Sensitivity> sensitivity_of(const Diff& diff);

/// Throws if nothing can be paired.
Diff diff(const Source& reference, const Source& candidate, const DiffOptions& options,
          bool suggests = false);

}  // namespace tensorblame
