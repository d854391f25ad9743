// Attention for as many queries of one group of heads as a panel has columns.
//
// The scores are transposed, with a row for each key. Keys and values are then the left sides of
// the products, and are read where they lie: only the panel's own queries are packed.
#pragma once

#include "kernels/attention_problem.h"

namespace parton::hpu {

class AttentionPanel {
 public:
  /// Columns run through the heads that share keys, and then through the queries.
  static Index count_columns(const AttentionProblem& p) { return p.length() * p.sharers(); }
  static Index scratch_floats(const AttentionProblem& p, bool is_backward);

  /// Computes the scores of the columns from `first_column` on.
  AttentionPanel(const KeyGroup& keys, Index first_column, float* scratch);

  void forward(const View& result);
  /// Stores the queries' gradient, and adds to those of the keys and values.
  void backward(const View& result_gradient, const std::array<View, 3>& gradients);

 private:
  static constexpr Index most_columns = 64;
  using Block = KeyGroup::Block;
  using ByColumn = std::array<float, most_columns>;

  Index head_of(Index column) const { return heads_[column]; }
  Index query_of(Index column) const { return positions_[column]; }
  ScoreRows rows_in(float* all, Block block) const {
    return {all + (block.first - begin_) * width_, block.count, width_};
  }
  float* take(Index floats);

  TokenRows gather(const View& tokens);
  float* pack(TokenRows rows, bool transposed, float factor = 1);
  void scatter(float* transposed, const View& tokens, const ByColumn& factors) const;

  void multiply(TokenRows tokens, const float* packed, ScoreRows out) const;
  void mix(TokenRows tokens, ScoreRows shares, float* sums, bool is_first) const;
  void spread(ScoreRows shares, const float* packed, TokenRows sums) const;
  void fill_masked(ScoreRows scores, Block block, float fill) const;
  void add_bias(ScoreRows scores, Block block) const;
  void drop(ScoreRows scores, Block block) const;

  const KeyGroup& keys_;
  const AttentionProblem& p_;
  const Isa& isa_;
  std::array<Index, most_columns> heads_;
  std::array<Index, most_columns> positions_;  // Among the queries.
  Index columns_;
  Index width_;
  Index begin_ = 0;  // The range of keys that any of the panel's queries sees.
  Index end_ = 0;
  float* free_scratch_;
  float* scores_ = nullptr;
  TokenRows queries_{};
  ByColumn largest_;
};

}  // namespace parton::hpu
