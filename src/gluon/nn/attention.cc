#include <parton/nn/attention.h>
#include <parton/ops.h>

#include "gluon/nn/arguments.h"
#include "gluon/nn/diagnosis.h"

namespace parton::nn {
namespace {

AttentionAttrs checked_attrs(std::int64_t units, std::int64_t heads,
                             const AttentionOptions& options) {
  positive("MultiHeadAttention: units", units);
  positive("MultiHeadAttention: heads", heads);
  const std::int64_t kv_heads =
      positive("MultiHeadAttention: kv_heads", options.kv_heads.value_or(heads));
  require(options.head_units || units % heads == 0,
          "MultiHeadAttention: {} units do not divide into {} heads", units, heads);
  require(heads % kv_heads == 0, "MultiHeadAttention: {} heads do not divide among {} kv_heads",
          heads, kv_heads);
  require(options.window == 0 || (options.window > 0 && options.causal),
          "MultiHeadAttention: the window is {}, but must be 0, or positive in a causal layer",
          options.window);
  const std::int64_t head_units =
      positive("MultiHeadAttention: head_units", options.head_units.value_or(units / heads));
  if (options.rotary.defined()) {
    require(
        head_units % 2 == 0 && options.rotary.shape() == Shape{head_units / 2},
        "MultiHeadAttention: the rotary frequencies are {}, but a head has {} features, two for "
        "each",
        options.rotary.shape(), head_units);
  }
  return {.heads = heads,
          .kv_heads = kv_heads,
          .causal = options.causal,
          .window = options.window,
          .dropout = dropout_rate("MultiHeadAttention", options.dropout)};
}

Dense on_last_axis(std::int64_t units, bool use_bias, const std::string& activation = {}) {
  return Dense(units, {.activation = activation, .use_bias = use_bias, .flatten = false});
}

Dense projection(std::int64_t units, std::int64_t heads, std::optional<std::int64_t> own_heads,
                 const AttentionOptions& options) {
  const Shape features{own_heads.value_or(heads), options.head_units.value_or(units / heads)};
  return on_last_axis(features.num_elements(), options.use_bias);
}

// The dense layers explain a wrong type or number of features.
void require_attention_inputs(const TensorSpecs& inputs, bool causal, bool has_cache) {
  const Shape& x = inputs[0].shape;
  require_shape("the input", x, {{"batch"}, {"length"}, {"features"}});
  if (inputs.size() == 1) return;
  const Shape& memory = inputs[1].shape;
  require(inputs.size() == 3 || memory != x.slice(0, 2),
          "the shape of the second input, the memory, is {}, but must be (batch={}, length, "
          "features); a mask comes third, as in {{x, x, mask}}",
          memory, x[0]);
  require_shape("the memory", memory, {{"batch", x[0]}, {"length"}, {"features"}});
  require(
      !causal || x[1] <= memory[1],
      "the input has {} tokens and the memory {}, but a causal layer needs a key for each query",
      x[1], memory[1]);
  if (inputs.size() < 3) return;
  require_mask(inputs[2].shape, x[0], x[1], has_cache ? -1 : memory[1],
               inputs[2].shape == memory
                   ? "the memory gives both keys and values, so pass it once: {x, memory}"
                   : "");
}

}  // namespace

MultiHeadAttention::MultiHeadAttention(std::int64_t units, std::int64_t heads,
                                       const AttentionOptions& options)
    : attrs_(checked_attrs(units, heads, options)),
      rotary_(options.rotary),
      query_(add("query", projection(units, heads, heads, options))),
      key_(add("key", projection(units, heads, options.kv_heads, options))),
      value_(add("value", projection(units, heads, options.kv_heads, options))),
      output_(add("output", on_last_axis(units, options.output_bias.value_or(options.use_bias)))) {}

Tensors MultiHeadAttention::forward_cached(const Tensors& inputs, KVCache& cache) {
  require(!inputs.empty() && inputs.size() <= 3,
          "got {} inputs, expected x, then perhaps a memory and a mask", inputs.size());
  return diagnosed(
      inputs, [&] { return Tensors{attend(inputs, cache)}; },
      [&](const TensorSpecs& specs) {
        require_attention_inputs(specs, attrs_.causal, cache.is_active());
      });
}

Tensor MultiHeadAttention::attend(const Tensors& inputs, KVCache& cache) const {
  const Tensor& memory = inputs[inputs.size() > 1 ? 1 : 0];
  Tensor queries = query_(inputs[0]);
  Tensor keys = key_(memory);
  const Tensor values = value_(memory);
  if (rotary_.defined()) {
    const Tensor key_positions = cache.positions(keys);
    Tensor positions = key_positions;
    if (inputs.size() > 1) {
      positions = cache.positions(queries);
      if (attrs_.causal) positions += max(key_positions) - max(positions);  // Align the ends.
    }
    queries = rotary_embedding(queries, positions, rotary_);
    keys = rotary_embedding(keys, key_positions, rotary_);
  }
  const Tensor mask = inputs.size() == 3 ? inputs[2] : Tensor();
  return output_(attention(queries, keys, values, attrs_, mask, cache));
}

GatedMLP::GatedMLP(std::int64_t units, std::int64_t hidden_units, const GatedMLPOptions& options)
    : gate_(add("gate", on_last_axis(hidden_units, options.use_bias, options.activation))),
      up_(add("up", on_last_axis(hidden_units, options.use_bias))),
      down_(add("down", on_last_axis(units, options.use_bias))) {}

Tensor GatedMLP::forward(const Tensor& x) {
  const Tensor values = up_(x);  // First, so that the gate's epilogue can multiply by them.
  return down_(gate_(x) * values);
}

}  // namespace parton::nn
