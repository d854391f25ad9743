// Devlin and others: "BERT: Pre-training of Deep Bidirectional Transformers for Language
// Understanding", 2018.
#include <parton/nn/attention.h>
#include <parton/zoo.h>

#include "gluon/nn/diagnosis.h"
#include "gluon/zoo/names.h"

namespace parton::zoo {
namespace {

nn::LayerNorm norm(const BertOptions& options) {
  return nn::LayerNorm({.epsilon = options.epsilon});
}

// Takes and returns x and perhaps a mask, so that layers can follow each other in a sequence.
class EncoderLayer : public HybridBlock {
 public:
  explicit EncoderLayer(const BertOptions& options)
      : attention_(add("attention", nn::MultiHeadAttention(options.units, options.heads,
                                                           {.dropout = options.dropout}))),
        attention_norm_(add("attention_norm", norm(options))),
        expand_(add("expand",
                    nn::Dense(options.hidden_units, {.activation = "gelu", .flatten = false}))),
        project_(add("project", nn::Dense(options.units, {.flatten = false}))),
        output_norm_(add("output_norm", norm(options))),
        dropout_(add("dropout", nn::Dropout(options.dropout))) {}

 protected:
  Tensors forward_many(const Tensors& inputs) override {
    Tensors values = inputs;
    Tensor& x = values[0];
    const Tensor context = attention_(inputs.size() == 1 ? inputs : Tensors{x, x, inputs[1]})[0];
    x = attention_norm_(x + dropout_(context));
    x = output_norm_(x + dropout_(project_(expand_(x))));
    return values;
  }

 private:
  nn::MultiHeadAttention& attention_;
  nn::LayerNorm& attention_norm_;
  nn::Dense& expand_;
  nn::Dense& project_;
  nn::LayerNorm& output_norm_;
  nn::Dropout& dropout_;
};

void require_bert_inputs(const TensorSpecs& inputs, std::int64_t max_length) {
  const Shape& ids = inputs[0].shape;
  nn::require_shape("the ids", ids, {{"batch"}, {"length"}});
  require(ids[1] > 0, "the shape of the ids is {}, but each text needs at least one token", ids);
  require(ids[1] <= max_length,
          "the shape of the ids is {}, but the model's max_length is {} tokens; cut the texts, as "
          "the tokenizer's option max_length does",
          ids, max_length);
  if (inputs.size() > 1) nn::require_mask(inputs[1].shape, ids[0], ids[1], ids[1]);
  if (inputs.size() > 2) {
    nn::require_shape("the token types", inputs[2].shape, {{"batch", ids[0]}, {"length", ids[1]}},
                      "give one for each id");
  }
}

}  // namespace

Bert::Bert(const BertOptions& options)
    : words_(add("words", nn::Embedding(options.vocabulary, options.units))),
      positions_(add("positions", nn::Embedding(options.max_length, options.units))),
      token_types_(add("token_types", nn::Embedding(options.token_types, options.units))),
      norm_(add("norm", norm(options))),
      dropout_(add("dropout", nn::Dropout(options.dropout))),
      layers_(add("layers", nn::HybridSequential())),
      pooler_(add("pooler", nn::Dense(options.units, {.activation = "tanh"}))) {
  require(options.layers > 0, "Bert: layers is {}, but must be positive", options.layers);
  for (int layer = 0; layer < options.layers; ++layer) layers_.add(EncoderLayer(options));
}

Tensors Bert::forward_many(const Tensors& inputs) {
  require(!inputs.empty() && inputs.size() <= 3,
          "got {} inputs, expected ids, then perhaps a mask and token types", inputs.size());
  return nn::diagnosed(
      inputs, [&] { return encode(inputs); },
      [&](const TensorSpecs& specs) {
        require_bert_inputs(specs, positions_.weight().shape()[0]);
      });
}

Tensors Bert::encode(const Tensors& inputs) const {
  Tensor x = words_(inputs[0]);
  x += inputs.size() == 3 ? token_types_(inputs[2])
                          : slice_axis(token_types_.weight().data(), 0, 0, 1);
  // Unlike reading the length, slice_like leaves the trace good for every length. Naming the last
  // axis too refuses ids without a batch axis, which could otherwise broadcast.
  x += slice_like(expand_dims(positions_.weight().data(), 0), x, {1, 2});
  Tensors values{dropout_(norm_(x))};
  if (inputs.size() > 1) values.push_back(inputs[1]);
  const Tensor tokens = layers_(values)[0];
  return {tokens, pooler_(slice_axis(tokens, 1, 0, 1))};
}

NameMap transformers_bert_names() {
  NameMap names{{"embeddings.position_ids", ""},
                {"embeddings.word_embeddings.weight", "words.weight"},
                {"embeddings.position_embeddings.weight", "positions.weight"},
                {"embeddings.token_type_embeddings.weight", "token_types.weight"},
                {"encoder.layer.*.attention.output.dense.*", "layers.*.attention.output.*"},
                {"encoder.layer.*.attention.self.*.*", "layers.*.attention.*.*"},
                {"encoder.layer.*.intermediate.dense.*", "layers.*.expand.*"},
                {"encoder.layer.*.output.dense.*", "layers.*.project.*"},
                {"pooler.dense.*", "pooler.*"}};
  add_norm_names(names, "embeddings.LayerNorm", "norm");
  add_norm_names(names, "encoder.layer.*.attention.output.LayerNorm", "layers.*.attention_norm");
  add_norm_names(names, "encoder.layer.*.output.LayerNorm", "layers.*.output_norm");
  return names;
}

}  // namespace parton::zoo
