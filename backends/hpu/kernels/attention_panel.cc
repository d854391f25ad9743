#include "kernels/attention_panel.h"

#include "kernels/block_copy.h"

namespace parton::hpu {
namespace {

constexpr Index scratch_alignment = 16;

bool is_same_for_all_queries(const View& table) {
  return (table.shape[1] == 1 || table.strides[1] == 0) &&
         (table.shape[2] == 1 || table.strides[2] == 0);
}

}  // namespace

Index AttentionPanel::scratch_floats(const AttentionProblem& p, bool is_backward) {
  const Index width = p.isa.panel_width;
  const Index scores = round_up(p.most_keys(width) * width, scratch_alignment);
  const Index tokens =
      width * round_up(std::max(p.keys.shape[3], p.values.shape[3]), scratch_alignment);
  return AttentionProblem::block_keys * width +
         (is_backward ? 2 * scores + 7 * tokens : scores + 3 * tokens);
}

AttentionPanel::AttentionPanel(const KeyGroup& keys, Index first_column, float* scratch)
    : keys_(keys),
      p_(keys.p),
      isa_(p_.isa),
      columns_(std::min(isa_.panel_width, count_columns(p_) - first_column)),
      width_(round_up(columns_, isa_.lanes)),
      free_scratch_(scratch) {
  std::array<std::int32_t, most_columns> begins{};
  std::array<std::int32_t, most_columns> ends{};
  const Index sharers = p_.sharers();
  for (Index column = 0, query = first_column / sharers; column < columns_; ++query) {
    const auto begin = static_cast<std::int32_t>(keys.first_seen_by(query));
    const auto end = static_cast<std::int32_t>(keys.end_seen_by(query));
    for (Index sharer = first_column + column - query * sharers;
         sharer < sharers && column < columns_; ++sharer, ++column) {
      heads_[column] = keys.group * sharers + sharer;
      positions_[column] = query;
      begins[column] = begin;
      ends[column] = end;
    }
  }
  begin_ = begins[0];
  end_ = ends[columns_ - 1];
  std::fill(ends.begin() + columns_, ends.end(), end_);  // So that no spare column is NaN.
  scores_ = take((end_ - begin_) * width_);
  queries_ = gather(p_.queries);
  largest_.fill(-INFINITY);
  const float* const queries = pack(queries_, true, p_.rules.scale);
  keys.for_blocks(begin_, end_, [&](Block block) {
    const ScoreRows scores = rows_in(scores_, block);
    multiply(keys.keys(block), queries, scores);
    fill_masked(scores, block, p_.rules.fill);
    add_bias(scores, block);
    if (block.first < begins[columns_ - 1] || block.first + block.count > ends[0])
      isa_.hide_scores(scores, block.first, begins.data(), ends.data());
    isa_.find_largest_scores(scores, largest_.data());
  });
}

void AttentionPanel::forward(const View& result) {
  float* const sums = take(result.shape[3] * width_);
  ByColumn totals{};
  keys_.for_blocks(begin_, end_, [&](Block block) {
    const ScoreRows weights = rows_in(scores_, block);
    isa_.exponentiate_scores(weights, largest_.data(), totals.data());
    drop(weights, block);
    mix(keys_.values(block), weights, sums, block.first == begin_);
  });
  for (float& total : totals) total = 1 / total;
  scatter(sums, result, totals);
}

void AttentionPanel::backward(const View& result_gradient, const std::array<View, 3>& gradients) {
  ByColumn shares{};
  keys_.for_blocks(begin_, end_, [&](Block block) {
    isa_.exponentiate_scores(rows_in(scores_, block), largest_.data(), shares.data());
  });
  for (float& share : shares) share = 1 / share;

  const TokenRows dy = gather(result_gradient);
  const float* const dy_transposed = pack(dy, true);
  const float* const dy_packed = pack(dy, false);
  float* const all_slopes = take((end_ - begin_) * width_);
  float* const dropped = take(AttentionProblem::block_keys * width_);
  ByColumn means{};
  keys_.for_blocks(begin_, end_, [&](Block block) {
    ScoreRows weights = rows_in(scores_, block);
    const ScoreRows slopes = rows_in(all_slopes, block);
    isa_.scale_scores(weights, shares.data());
    multiply(keys_.values(block), dy_transposed, slopes);
    drop(slopes, block);
    isa_.weigh_slopes(slopes, weights.data, means.data());
    if (block.is_past) return;
    if (p_.random_key) {
      std::copy_n(std::exchange(weights.data, dropped), block.count * width_, dropped);
      drop(weights, block);
    }
    spread(weights, dy_packed, keys_.rows_of(gradients[2], block));
  });

  const float* const queries = pack(queries_, false, p_.rules.scale);
  float* const sums = take(p_.queries.shape[3] * width_);
  keys_.for_blocks(begin_, end_, [&](Block block) {
    const ScoreRows slopes = rows_in(all_slopes, block);
    isa_.unweigh_slopes(slopes, rows_in(scores_, block).data, means.data());
    fill_masked(slopes, block, 0);
    mix(keys_.keys(block), slopes, sums, block.first == begin_);
    if (!block.is_past) spread(slopes, queries, keys_.rows_of(gradients[1], block));
  });
  shares.fill(p_.rules.scale);
  scatter(sums, gradients[0], shares);
}

float* AttentionPanel::take(Index floats) {
  return std::exchange(free_scratch_, free_scratch_ + round_up(floats, scratch_alignment));
}

// The token of each of the panel's columns, as rows. Those of a single head need no copy.
TokenRows AttentionPanel::gather(const View& tokens) {
  const Index features = tokens.shape[3];
  const auto token = [&](Index column) {
    return keys_.token_of(tokens, head_of(column), query_of(column));
  };
  if (p_.sharers() == 1) return {token(0), tokens.strides[2], columns_, features};
  float* const rows = take(columns_ * features);
  for (Index column = 0; column < columns_; ++column) {
    std::copy_n(token(column), features, rows + column * features);
  }
  return {rows, features, columns_, features};
}

float* AttentionPanel::pack(TokenRows rows, bool transposed, float factor) {
  const Index size =
      transposed ? rows.features * width_ : columns_ * round_up(rows.features, isa_.lanes);
  float* const panels = take(size);
  transposed ? pack_panels(isa_, {rows.data, 1, rows.stride}, rows.features, columns_, panels)
             : pack_panels(isa_, {rows.data, rows.stride, 1}, columns_, rows.features, panels);
  if (factor != 1) {
    ByColumn factors;
    factors.fill(factor);
    isa_.scale_scores({panels, size / isa_.lanes, isa_.lanes}, factors.data());
  }
  return panels;
}

void AttentionPanel::scatter(float* transposed, const View& tokens, const ByColumn& factors) const {
  const Index features = tokens.shape[3];
  isa_.scale_scores({transposed, features, width_}, factors.data());
  const Index sharers = p_.sharers();
  for (Index column = 0; column < std::min(sharers, columns_); ++column) {
    copy_block(isa_, {transposed + column, sharers, width_},
               {keys_.token_of(tokens, head_of(column), query_of(column)), tokens.strides[2], 1},
               ceil_div(columns_ - column, sharers), features);
  }
}

// Tokens x features, times features x columns.
void AttentionPanel::multiply(TokenRows tokens, const float* packed, ScoreRows out) const {
  isa_.multiply({.rows = tokens.rows,
                 .columns = width_,
                 .a = tokens.data,
                 .a_stride = tokens.stride,
                 .run_length = tokens.features,
                 .b = packed,
                 .next_b = packed,
                 .c = out.data,
                 .c_stride = width_});
}

// Features x tokens, times tokens x columns.
void AttentionPanel::mix(TokenRows tokens, ScoreRows shares, float* sums, bool is_first) const {
  std::array<Index, AttentionProblem::block_keys> offsets;
  for (Index row = 0; row < tokens.rows; ++row) offsets[row] = row * tokens.stride;
  isa_.multiply({.rows = tokens.features,
                 .columns = width_,
                 .a = tokens.data,
                 .a_stride = 1,
                 .run_offsets = std::span(offsets).first(tokens.rows),
                 .run_length = 1,
                 .b = shares.data,
                 .next_b = shares.data,
                 .c = sums,
                 .c_stride = width_,
                 .epilogue = {.residual = is_first ? nullptr : sums, .residual_stride = width_}});
}

// Tokens x columns, times columns x features.
void AttentionPanel::spread(ScoreRows shares, const float* packed, TokenRows sums) const {
  isa_.multiply({.rows = sums.rows,
                 .columns = sums.features,
                 .a = shares.data,
                 .a_stride = width_,
                 .run_length = columns_,
                 .b = packed,
                 .next_b = packed,
                 .c = const_cast<float*>(sums.data),
                 .c_stride = sums.stride,
                 .epilogue = {.residual = sums.data, .residual_stride = sums.stride}});
}

void AttentionPanel::fill_masked(ScoreRows scores, Block block, float fill) const {
  if (!p_.mask) return;
  const Index span = is_same_for_all_queries(p_.mask) ? columns_ : 1;
  for (Index column = 0; column < columns_; column += span) {
    keys_.for_line<bool>(p_.mask, head_of(column), query_of(column), block,
                         [&](Index row, bool is_allowed) {
                           if (!is_allowed)
                             std::fill_n(scores.data + row * width_ + column, span, fill);
                         });
  }
}

void AttentionPanel::add_bias(ScoreRows scores, Block block) const {
  if (!p_.bias) return;
  const View& bias = p_.bias;
  const Index key_stride = bias.shape[3] == 1 ? 0 : bias.strides[3];
  const bool has_all_keys = key_stride == 0 || block.first + block.count <= bias.shape[3];
  const float* const corner =
      has_all_keys ? keys_.token_of(bias, head_of(0), query_of(0)) + block.first * key_stride
                   : nullptr;
  if (has_all_keys && is_same_for_all_queries(bias))
    return isa_.shift_scores(scores, corner, key_stride);
  if (has_all_keys && p_.sharers() == 1) {
    float* const terms = free_scratch_;
    if (columns_ < width_) std::fill_n(terms, block.count * width_, 0.0F);
    copy_block(isa_, {corner, key_stride, bias.shape[2] == 1 ? 0 : bias.strides[2]},
               {terms, width_, 1}, block.count, columns_);
    return isa_.apply(Function::add, scores.data, terms, nullptr, scores.data,
                      block.count * width_);
  }
  for (Index column = 0; column < columns_; ++column) {
    keys_.for_line<float>(
        bias, head_of(column), query_of(column), block,
        [&](Index row, float term) { scores.data[row * width_ + column] += term; });
  }
}

// The random numbers are those of a dropout on the whole matrix of weights, which has a column for
// each place in the key/value cache, filled or not.
void AttentionPanel::drop(ScoreRows scores, Block block) const {
  if (!p_.random_key) return;
  const Index place = block.first + (block.is_past ? 0 : p_.capacity() - keys_.past);
  std::array<Index, most_columns> firsts{};
  for (Index column = 0; column < columns_; ++column) {
    const Index query =
        (keys_.item * p_.heads() + head_of(column)) * p_.length() + query_of(column);
    firsts[column] = query * (p_.capacity() + p_.keys.shape[2]) + place;
  }
  const float rate = p_.rules.dropout;
  isa_.drop_scores(scores, {static_cast<std::uint64_t>(keys_.integer(p_.random_key)), firsts.data(),
                            static_cast<Index>(std::ceil(rate * 0x1p53)), 1 / (1 - rate)});
}

}  // namespace parton::hpu
