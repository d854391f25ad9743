#include <cmath>

#include <parton/nn/attention.h>
#include <parton/ops.h>

#include "gluon/nn/arguments.h"
#include "ops/checks.h"
#include "tensor/dispatch/conversion.h"

namespace parton::nn {
namespace {

Dense projection(std::int64_t units, const AttentionOptions& options) {
  return Dense(units, {.use_bias = options.use_bias, .flatten = false});
}

// A forbidden score is finite, so that a row with nothing to attend to is spread evenly, not NaN.
Tensor masked_scores(const Tensor& scores, const Tensor& mask) {
  const Tensor valid =
      as_dtype(checked(mask, {"a value of the mask", 0, 1}, {2, 3}), scores.dtype());
  // Batch x 1 x (queries or 1) x keys from either rank, without reading a shape.
  const Tensor allowed = invoke("Reshape", {expand_dims(valid, 1)},
                                {{"shape", Shape{-1, 1, 0, 0}}, {"reverse", true}})[0];
  // No float16 is so large that it would swamp a score.
  if (scores.dtype() == DType::float16) return scores * allowed + (allowed - 1) * 65504;
  return scores + (allowed - 1) * 1e18;
}

}  // namespace

MultiHeadAttention::MultiHeadAttention(std::int64_t units, std::int64_t heads,
                                       const AttentionOptions& options)
    : units_(positive("MultiHeadAttention: units", units)),
      heads_(positive("MultiHeadAttention: heads", heads)),
      query_(add("query", projection(units, options))),
      key_(add("key", projection(units, options))),
      value_(add("value", projection(units, options))),
      output_(add("output", projection(units, options))),
      dropout_(add("dropout", Dropout(options.dropout))) {
  require(units % heads == 0, "MultiHeadAttention: {} units do not divide into {} heads", units,
          heads);
}

Tensors MultiHeadAttention::forward_many(const Tensors& inputs) {
  require(!inputs.empty() && inputs.size() <= 3,
          "got {} inputs, expected x, then perhaps a memory and a mask", inputs.size());
  const Tensor& memory = inputs[inputs.size() > 1 ? 1 : 0];
  const std::int64_t head_units = units_ / heads_;
  const auto by_head = [&](const Tensor& x) {
    return transpose(reshape(x, {0, 0, heads_, head_units}), {0, 2, 1, 3});
  };

  const Tensor queries =
      by_head(query_(inputs[0]) * (1 / std::sqrt(static_cast<double>(head_units))));
  Tensor scores = batch_dot(queries, by_head(key_(memory)), {.transpose_b = true});
  if (inputs.size() == 3) scores = masked_scores(scores, inputs[2]);
  const Tensor weights = dropout_(softmax(scores));
  const Tensor heads = batch_dot(weights, by_head(value_(memory)));
  return {output_(reshape(transpose(heads, {0, 2, 1, 3}), {0, 0, units_}))};
}

}  // namespace parton::nn
