// The default kernels of attention. They work on a few queries at a time, so their memory is linear
// in the number of keys.
#pragma once

#include <array>

#include "ops/common.h"

namespace parton::ops {

/// The attributes of `core.attention`.
struct AttentionRules {
  double scale = 1;
  bool causal = false;
  Index window = 0;
  double fill = 0;
  float dropout = 0;

  /// Throws for attributes that are invalid, or do not fit so many new queries and keys.
  void check(Index queries, Index keys) const;
};

/// Batch x heads x tokens x features, with any strides but a last one of 1.
struct ByHead {
  void* data = nullptr;
  Shape shape{0, 0, 0, 0};
  Shape strides{0, 0, 0, 0};

  /// From a tensor of those axes, or of batch x tokens x (heads * features).
  static ByHead of(const TensorView& view);
  static ByHead of(const TensorView& view, Index heads);

  /// An axis of extent 1 is broadcast.
  template <class T>
  T* at(Index item, Index head, Index token) const {
    const auto offset = [&](int axis, Index i) { return shape[axis] == 1 ? 0 : i * strides[axis]; };
    return static_cast<T*>(data) + offset(0, item) + offset(1, head) + offset(2, token);
  }
};

struct AttentionProblem {
  AttentionRules rules;
  DType dtype;
  ByHead queries;
  ByHead keys;
  ByHead values;
  ByHead mask{};  ///< Of bool. Like the bias, it has keys in the place of features.
  ByHead bias{};
  ByHead past_keys{};
  ByHead past_values{};
  Index past_length = 0;
  std::uint64_t random_key = 0;
};

void attend(const AttentionProblem& problem, const ByHead& result, int threads);
/// Adds to the gradients of the queries, keys and values.
void attend_backward(const AttentionProblem& problem, const ByHead& result_gradient,
                     const std::array<ByHead, 3>& gradients, int threads);

}  // namespace parton::ops
