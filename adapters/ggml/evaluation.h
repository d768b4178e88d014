#pragma once

#include <vector>

#include "operands.h"

namespace tensorblame::ggml {

/// Records one evaluation of a graph, which is one step. Each node is computed by itself, between
/// `before` and `after`, since its memory and its inputs' are reused by the nodes that follow.
class Evaluation {
 public:
  explicit Evaluation(const Library& library);

  /// False for a node that computes nothing, such as a view.
  bool before(void* tensor);
  void after();
  void finish();

 private:
  struct BadOutput {
    std::shared_ptr<Storage> storage;
    Operand operand;
    Place place;
    bool is_output;
    bool was_read = false;
  };

  Operand& next_input();
  void add_input(const Node& source, std::size_t number);
  void read_output(bool whole);

  const Library& library_;
  std::uint64_t number_;
  bool is_watching_ = recorder::is_watching();
  Node node_{};
  Node owner_{};
  Op op_;
  std::vector<Operand> inputs_;
  std::size_t input_count_ = 0;
  Operand output_;
  std::vector<std::shared_ptr<Storage>> held_;
  std::shared_ptr<Storage> written_;
  std::vector<BadOutput> bad_outputs_;
};

/// The program has filled a whole tensor from `data`.
void note_upload(const Library& library, void* tensor, const void* data, std::size_t size);

}  // namespace tensorblame::ggml
