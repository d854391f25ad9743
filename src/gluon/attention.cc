#include <cmath>

#include <parton/attention.h>
#include <parton/ops.h>

#include "base/error.h"
#include "gluon/cache_impl.h"
#include "ops/call.h"
#include "ops/checks.h"
#include "tensor/dispatch/conversion.h"
#include "tensor/values/tensor_impl.h"

namespace parton {

Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                 const AttentionAttrs& attrs, const Tensor& mask) {
  KVCache none = absent_cache();
  return attention(queries, keys, values, attrs, mask, none);
}

Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                 const AttentionAttrs& attrs, const Tensor& mask, KVCache& cache) {
  KVCache::Impl& kept = cache.impl();
  require(kept.role != KVCache::Impl::Role::callers,
          "attention: it takes only the cache that a block's forward_cached() gets");
  require(attrs.causal || !cache.is_active(), "attention: only a causal one can use a KVCache");
  const std::int64_t kv_heads = attrs.kv_heads.value_or(attrs.heads);
  Tensors inputs{queries, keys, values};
  if (mask.defined()) inputs.push_back(checked(mask, {"a value of the mask", 0, 1}, {2, 3}));
  for (const Tensor& part : kept.past()) inputs.push_back(part);
  const std::optional<std::int64_t> slot =
      kept.entries.defined() ? std::optional(kept.next_slot) : std::nullopt;
  Tensor result = call("_attention", inputs,
                       {{"heads", attrs.heads},
                        {"kv_heads", kv_heads},
                        {"causal", attrs.causal},
                        {"window", attrs.window},
                        {"scale", attrs.scale},
                        {"dropout", attrs.dropout},
                        {"use_mask", mask.defined()},
                        {"long_mask", mask.defined() && cache.is_active()},
                        {"cache_slot", slot}});
  if (!cache.is_active()) return result;
  for (const Tensor& part : {keys, values}) {
    kept.add(expand_dims(transpose(reshape(part, {0, 0, kv_heads, -1}), {0, 2, 1, 3}), 0));
  }
  return result;
}

Tensor rotary_frequencies(std::int64_t head_units, double base) {
  require(head_units > 0 && head_units % 2 == 0 && head_units <= 1 << 20,
          "rotary embeddings need an even number of features in a head, but got {}", head_units);
  require(base > 0, "rotary_frequencies: the base is {}, but must be positive", base);
  // In float32 at each step, as models were trained with: far positions magnify the last bit.
  std::vector<float> frequencies;
  for (std::int64_t i = 0; i < head_units; i += 2) {
    const float share = static_cast<float>(i) / static_cast<float>(head_units);
    frequencies.push_back(1 / std::pow(static_cast<float>(base), share));
  }
  return Tensor::from(frequencies, {head_units / 2});
}

Tensor rotary_embedding(const Tensor& x, const Tensor& positions, const Tensor& frequencies) {
  const Shape shape = spec_of(x).shape;
  const Shape pairs = spec_of(frequencies).shape;
  require(
      pairs.rank() == 1 && pairs[0] > 0 && shape.rank() == 3 && shape[2] % (2 * pairs[0]) == 0 &&
          spec_of(positions).shape == Shape{shape[1]},
      "rotary_embedding: got x {}, positions {} and frequencies {}, but expected batch x length "
      "x (heads * 2 * n), (length,) and (n,)",
      shape, spec_of(positions).shape, pairs);
  const DType wide = widened(x.dtype());
  const Tensor angles = reshape(expand_dims(as_dtype(positions, wide), 0), {0, 0, 1, 1, 1}) *
                        as_dtype(frequencies, wide);
  // With the halves on an axis of their own, (a, b) becomes (a, b) cos + (b, a) (-sin, sin).
  const Tensor halves = reshape(as_dtype(x, wide), {0, 0, shape[2] / (2 * pairs[0]), 2, pairs[0]});
  const Tensor sines = sin(angles);
  const Tensor turned = halves * cos(angles) + flip(halves, {3}) * concat({-sines, sines}, 3);
  return as_dtype(reshape_like(turned, x), x.dtype());
}

}  // namespace parton
