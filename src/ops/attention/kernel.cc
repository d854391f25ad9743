#include "ops/attention/kernel.h"

#include "ops/blas.h"
#include "ops/nn/softmax.h"
#include "tensor/dispatch/random_keys.h"

namespace parton::ops {
namespace {

constexpr Index queries_of_a_block = 32;

// The weights of some queries of one head, for the keys that any of them sees.
template <class T>
class QueryBlock {
 public:
  QueryBlock(const AttentionProblem& problem, Index item, Index head, Index first)
      : p_(problem),
        item_(item),
        head_(head),
        group_(head / (p_.queries.shape[1] / p_.keys.shape[1])),
        first_(first),
        rows_(std::min(queries_of_a_block, p_.queries.shape[2] - first)),
        begin_(first_seen_by(0)),
        columns_(end_seen_by(rows_ - 1) - begin_),
        weights_(rows_ * columns_) {
    multiply_by_transposed(rows_of(p_.queries), p_.past_keys, p_.keys, weights_.data());
    for (Index row = 0; row < rows_; ++row) normalize(row);
  }

  void forward(const ByHead& result) {
    drop(weights_);
    mix(weights_, p_.past_values, p_.values, result);
  }

  void backward(const ByHead& dy, const std::array<ByHead, 3>& gradients) {
    std::vector<T> slopes(weights_.size());
    multiply_by_transposed(rows_of(dy), p_.past_values, p_.values, slopes.data());
    drop(slopes);
    for (Index row = 0; row < rows_; ++row) {
      const T* const weights = weights_.data() + row * columns_;
      T* const line = slopes.data() + row * columns_;
      double mean = 0;
      for (Index i = 0; i < columns_; ++i) mean += weights[i] * line[i];
      for (Index i = 0; i < columns_; ++i) {
        const auto slope = static_cast<T>(weights[i] * (line[i] - mean) * p_.rules.scale);
        line[i] = is_allowed(row, begin_ + i) ? slope : 0;
      }
    }
    mix(slopes, p_.past_keys, p_.keys, gradients[0]);
    spread(slopes, rows_of(p_.queries), gradients[1]);
    drop(weights_);
    spread(weights_, rows_of(dy), gradients[2]);
  }

 private:
  struct Rows {
    MatrixRef<T> matrix;
    Index features;
  };

  Index end_seen_by(Index row) const {
    const Index all = p_.past_length + p_.keys.shape[2];
    return p_.rules.causal ? all - p_.queries.shape[2] + first_ + row + 1 : all;
  }
  Index first_seen_by(Index row) const {
    return p_.rules.window > 0 ? std::max<Index>(end_seen_by(row) - p_.rules.window, 0) : 0;
  }
  // The columns before this one are past keys.
  Index split() const { return std::clamp<Index>(p_.past_length - begin_, 0, columns_); }
  Index first_new_key() const { return begin_ + split() - p_.past_length; }

  template <class Element>
  Element by_key(const ByHead& table, Index row, Index key) const {
    return table.at<Element>(item_, head_, first_ + row)[std::min(key, table.shape[3] - 1)];
  }
  bool is_allowed(Index row, Index key) const {
    return p_.mask.data == nullptr || by_key<bool>(p_.mask, row, key);
  }

  Rows rows_of(const ByHead& tensor) const {
    return {{tensor.at<T>(item_, head_, first_), tensor.strides[2]}, tensor.shape[3]};
  }

  // Calls `work(tokens, first column, columns)` for the past and for the new ones.
  template <class Work>
  void for_segments(const ByHead& past, const ByHead& present, const Work& work) const {
    if (split() > 0)
      work(MatrixRef<T>{past.at<T>(item_, group_, begin_), past.strides[2]}, 0, split());
    work(MatrixRef<T>{present.at<T>(item_, group_, first_new_key()), present.strides[2]}, split(),
         columns_ - split());
  }

  void multiply_by_transposed(const Rows& left, const ByHead& past, const ByHead& present,
                              T* out) const {
    for_segments(past, present, [&](MatrixRef<T> tokens, Index column, Index count) {
      tokens.transposed = true;
      if (count == 0) return;
      gemm({rows_, count, left.features}, left.matrix, tokens, out + column, columns_, false);
    });
  }

  void mix(const std::vector<T>& shares, const ByHead& past, const ByHead& present,
           const ByHead& out) const {
    for_segments(past, present, [&](MatrixRef<T> tokens, Index column, Index count) {
      if (out.shape[3] == 0) return;
      gemm({rows_, out.shape[3], count}, {shares.data() + column, columns_}, tokens,
           out.at<T>(item_, head_, first_), out.strides[2], column > 0);
    });
  }

  // The transpose of mix(), for the new tokens.
  void spread(const std::vector<T>& shares, const Rows& from, const ByHead& out) const {
    if (columns_ == split() || from.features == 0) return;
    gemm({columns_ - split(), from.features, rows_}, {shares.data() + split(), columns_, true},
         from.matrix, out.at<T>(item_, group_, first_new_key()), out.strides[2], true);
  }

  void normalize(Index row) {
    T* const line = weights_.data() + row * columns_;
    const Index first = first_seen_by(row) - begin_;
    const Index last = end_seen_by(row) - begin_;
    const auto scale = static_cast<T>(p_.rules.scale);
    for (Index i = first; i < last; ++i) line[i] *= scale;
    for (Index i = first; i < last && p_.mask.data != nullptr; ++i) {
      if (!is_allowed(row, begin_ + i)) line[i] = static_cast<T>(p_.rules.fill);
    }
    for (Index i = first; i < last && p_.bias.data != nullptr; ++i) {
      line[i] += by_key<T>(p_.bias, row, begin_ + i);
    }
    softmax_line<T>({line + first, 1}, {line + first, 1}, last - first, 1, false);
    std::fill(line, line + first, 0);
    std::fill(line + last, line + columns_, 0);
  }

  // Draws what a dropout on the whole matrix of weights would, with a column for each cache entry.
  void drop(std::vector<T>& weights) const {
    const float rate = p_.rules.dropout;
    const Index capacity = p_.past_keys.shape[2];
    const T scale = 1 / (1 - T{rate});
    for (Index row = 0; row < rows_ && rate > 0; ++row) {
      const Index query =
          (item_ * p_.queries.shape[1] + head_) * p_.queries.shape[2] + first_ + row;
      const Index start = query * (capacity + p_.keys.shape[2]) + begin_;
      for (Index i = 0; i < columns_; ++i) {
        const Index index = start + i + (i < split() ? 0 : capacity - p_.past_length);
        weights[row * columns_ + i] *= random_fraction(p_.random_key, index) >= rate ? scale : 0;
      }
    }
  }

  const AttentionProblem& p_;
  Index item_;
  Index head_;
  Index group_;
  Index first_;
  Index rows_;
  Index begin_;
  Index columns_;
  std::vector<T> weights_;
};

int threads_to_attend(const AttentionProblem& p, int threads) {
  const auto keys = static_cast<double>(p.past_length + p.keys.shape[2]);
  return static_cast<double>(p.queries.shape.num_elements()) * keys < 1e5 ? 1 : threads;
}

}  // namespace

void AttentionRules::check(Index queries, Index keys) const {
  require(window >= 0 && (window == 0 || causal),
          "'window' is {}, but must be 0, or positive if it is causal", window);
  require(dropout >= 0 && dropout <= 1, "'dropout' is {}, but must be from 0 to 1", dropout);
  require(!causal || queries <= keys, "it is causal, but has {} queries for {} keys", queries,
          keys);
}

ByHead ByHead::of(const TensorView& view) {
  return {view.data, view.shape(), row_major_strides(view.shape())};
}

ByHead ByHead::of(const TensorView& view, Index heads) {
  const Shape& shape = view.shape();
  const Index features = shape[2] / heads;
  return {view.data,
          {shape[0], heads, shape[1], features},
          {shape[1] * shape[2], features, shape[2], 1}};
}

void attend(const AttentionProblem& problem, const ByHead& result, int threads) {
  const Index heads = result.shape[1];
  const Index blocks = ceil_div(result.shape[2], queries_of_a_block);
  dispatch_real(problem.dtype, [&]<class T>() {
    parallel_for(result.shape[0] * heads * blocks, threads_to_attend(problem, threads),
                 [&](Index task, int /*worker*/) {
                   QueryBlock<T>(problem, task / blocks / heads, task / blocks % heads,
                                 task % blocks * queries_of_a_block)
                       .forward(result);
                 });
  });
}

// One task has all the heads that share keys and values, since it adds to their gradients.
void attend_backward(const AttentionProblem& problem, const ByHead& result_gradient,
                     const std::array<ByHead, 3>& gradients, int threads) {
  const Shape& shape = problem.queries.shape;
  const Index groups = problem.keys.shape[1];
  const Index sharers = shape[1] / groups;
  dispatch_real(problem.dtype, [&]<class T>() {
    parallel_for(
        shape[0] * groups, threads_to_attend(problem, threads), [&](Index task, int /*worker*/) {
          for (Index sharer = 0; sharer < sharers; ++sharer) {
            for (Index first = 0; first < shape[2]; first += queries_of_a_block) {
              QueryBlock<T>(problem, task / groups, task % groups * sharers + sharer, first)
                  .backward(result_gradient, gradients);
            }
          }
        });
  });
}

}  // namespace parton::ops
