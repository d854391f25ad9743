// The operator behind parton::attention().
#pragma once

#include <optional>

#include <parton/symbol.h>

#include "ops/common.h"

namespace parton::ops {

/// Its inputs are the queries, keys and values, then any mask, then any cache and its length.
struct AttentionForm {
  /// A forbidden score is finite, so that a query with no key is spread evenly, and is not NaN.
  static constexpr double forbidden_score = -1e18;

  Index heads = 1;
  Index kv_heads = 1;
  bool causal = false;
  Index window = 0;
  std::optional<double> scale{};
  float dropout = 0;
  bool use_mask = false;
  bool long_mask = false;  ///< The mask may go on past the last key.
  /// Where the cache has this layer's keys, if it reads one. Its values are in the next slot.
  std::optional<Index> cache_slot{};

  int cache_input() const { return use_mask ? 4 : 3; }
  int count_inputs() const { return cache_input() + (cache_slot ? 2 : 0); }
};

Symbol attention_in_mxnet(const AttentionForm& form);

}  // namespace parton::ops
