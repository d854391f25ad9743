// The layers of a transformer.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <parton/attention.h>
#include <parton/nn/basic.h>

namespace parton::nn {

/// AttentionAttrs explains `dropout`, `causal`, `window` and `kv_heads`.
struct AttentionOptions {
  double dropout = 0;
  bool use_bias = true;               ///< For all four dense layers,
  std::optional<bool> output_bias{};  ///< unless this is set for the last.
  bool causal = false;
  std::int64_t window = 0;
  std::optional<std::int64_t> kv_heads{};
  std::optional<std::int64_t> head_units{};  ///< By default, units / heads.
  /// Frequencies for a rotary_embedding() of the queries and keys. Layers that get copies of one
  /// tensor share their sines and cosines in a compiled graph.
  Tensor rotary{};
};

/// Scaled dot-product attention over inputs of batch x length x features. Its children are the
/// dense layers query, key, value and output. It takes
///  - (x), for self-attention;
///  - (x, memory), to attend to another sequence;
///  - (x, memory, mask), where the mask is batch x length of memory, or batch x (length of x, or 1)
///    x length of memory. It has any type, with 1 where attention is allowed and 0 elsewhere.
/// A causal layer also takes a KVCache.
class PARTON_API MultiHeadAttention : public HybridBlock {
 public:
  /// `units` is the number of the output's features.
  MultiHeadAttention(std::int64_t units, std::int64_t heads, const AttentionOptions& options = {});

 protected:
  Tensors forward_cached(const Tensors& inputs, KVCache& cache) override;

 private:
  Tensor attend(const Tensors& inputs, KVCache& cache) const;

  AttentionAttrs attrs_;
  Tensor rotary_;
  Dense& query_;
  Dense& key_;
  Dense& value_;
  Dense& output_;
};

/// The defaults give SwiGLU.
struct GatedMLPOptions {
  std::string activation = "silu";  ///< A name that parton::activation() takes.
  bool use_bias = false;
};

/// down(activation(gate(x)) * up(x)), along the last axis. Its children are those dense layers.
class PARTON_API GatedMLP : public HybridBlock {
 public:
  GatedMLP(std::int64_t units, std::int64_t hidden_units, const GatedMLPOptions& options = {});

 protected:
  Tensor forward(const Tensor& x) override;

 private:
  Dense& gate_;
  Dense& up_;
  Dense& down_;
};

}  // namespace parton::nn
