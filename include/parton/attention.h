// Attention and rotary embeddings, as functions. <parton/nn/attention.h> has the layer.
#pragma once

#include <cstdint>
#include <optional>

#include <parton/kv_cache.h>

namespace parton {

/// By default, one head that sees every key.
struct AttentionAttrs {
  std::int64_t heads = 1;
  /// The heads of the keys and values, for grouped-query attention. By default, `heads`.
  std::optional<std::int64_t> kv_heads{};
  /// A query sees no later key. With fewer queries than keys, the last query is aligned with the
  /// last key.
  bool causal = false;
  /// If it is not 0, a causal query sees only this many keys, its own among them.
  std::int64_t window = 0;
  std::optional<double> scale{};  ///< Of the scores. By default, 1 / sqrt(features of a head).
  double dropout = 0;             ///< On the attention weights, in training.
};

/// softmax(scale * queries * transposed keys) * values, for each head, in memory that is linear in
/// the lengths. The queries, keys, values and result are batch x length x (heads * features).
///
/// `mask` is batch x keys, or batch x queries x keys, where the batch and the queries may have
/// extent 1. It has any type, with 1 where attention is allowed and 0 elsewhere. A query that is
/// allowed no key spreads its weight evenly.
PARTON_API Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                            const AttentionAttrs& attrs, const Tensor& mask = {});
/// Inside Block::forward_cached(): attends to the keys and values that `cache` holds for this
/// layer, followed by the new ones, which it appends to the cache. Layers are told apart by the
/// order of their calls, must be causal, and must have keys and values of one shape. A mask starts
/// at the first token in the cache, and may be longer than needed, so that one shape serves every
/// call.
PARTON_API Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                            const AttentionAttrs& attrs, const Tensor& mask, KVCache& cache);

/// The standard RoPE frequencies: base^(-2i / head_units), for each i below head_units / 2.
PARTON_API Tensor rotary_frequencies(std::int64_t head_units, double base = 10000);
/// In each head of `x`, rotates the pair of features i and i + half by the angle position *
/// frequencies[i]. `x` is batch x length x (heads * 2 * frequencies), and `positions` is a vector
/// of that length.
PARTON_API Tensor rotary_embedding(const Tensor& x, const Tensor& positions,
                                   const Tensor& frequencies);

}  // namespace parton
