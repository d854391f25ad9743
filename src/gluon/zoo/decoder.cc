// Radford and others: "Language Models are Unsupervised Multitask Learners", 2019; and Touvron and
// others: "LLaMA: Open and Efficient Foundation Language Models", 2023.
#include <parton/decoder.h>
#include <parton/nn/normalization.h>

#include "gluon/nn/diagnosis.h"
#include "gluon/zoo/names.h"
#include "ops/checks.h"

namespace parton::zoo {
namespace {

using DecoderFamily = DecoderOptions::Family;

// Both kinds of layer take and return x and perhaps a mask, so that they can form a sequence.
class LlamaLayer : public HybridBlock {
 public:
  LlamaLayer(const DecoderOptions& options, std::int64_t window)
      : dropout_(add("dropout", nn::Dropout(options.residual_dropout))),
        attention_norm_(add("attention_norm", nn::RMSNorm({options.epsilon, options.units}))),
        attention_(add("attention", nn::MultiHeadAttention(options.units, options.heads,
                                                           {.dropout = options.attention_dropout,
                                                            .use_bias = options.qkv_bias,
                                                            .output_bias = options.output_bias,
                                                            .causal = true,
                                                            .window = window,
                                                            .kv_heads = options.kv_heads,
                                                            .head_units = options.head_units,
                                                            .rotary = options.rotary}))),
        mlp_norm_(add("mlp_norm", nn::RMSNorm({options.epsilon, options.units}))),
        mlp_(add("mlp", nn::GatedMLP(options.units, options.hidden_units,
                                     {options.activation, options.mlp_bias}))) {}

 protected:
  Tensors forward_cached(const Tensors& inputs, KVCache& cache) override {
    Tensors values = inputs;
    Tensor& x = values[0];
    const Tensor normal = attention_norm_(x);
    const Tensors operands =
        inputs.size() == 1 ? Tensors{normal} : Tensors{normal, normal, inputs[1]};
    x += dropout_(attention_(operands, cache)[0]);
    x += dropout_(mlp_(mlp_norm_(x)));
    return values;
  }

 private:
  nn::Dropout& dropout_;
  nn::RMSNorm& attention_norm_;
  nn::MultiHeadAttention& attention_;
  nn::RMSNorm& mlp_norm_;
  nn::GatedMLP& mlp_;
};

// A dense layer whose weight is inputs x outputs, as GPT-2's files have it.
class TransposedDense : public HybridBlock {
 public:
  TransposedDense(std::int64_t in_units, std::int64_t units)
      : weight_(param("weight", {in_units, units})),
        bias_(param("bias", {units}, {.init = init::Zero()})) {}

 protected:
  Tensor forward(const Tensor& x) override {
    return dot(x, weight_.data_for(x)) + bias_.data_for(x);
  }

 private:
  Parameter& weight_;
  Parameter& bias_;
};

class Gpt2Layer : public HybridBlock {
 public:
  explicit Gpt2Layer(const DecoderOptions& options)
      : attrs_{.heads = options.heads, .causal = true, .dropout = options.attention_dropout},
        dropout_(add("dropout", nn::Dropout(options.residual_dropout))),
        attention_norm_(add("attention_norm", nn::LayerNorm({.epsilon = options.epsilon}))),
        qkv_(add("qkv", TransposedDense(options.units, 3 * options.units))),
        output_(add("output", TransposedDense(options.units, options.units))),
        mlp_norm_(add("mlp_norm", nn::LayerNorm({.epsilon = options.epsilon}))),
        expand_(add("expand", TransposedDense(options.units, options.hidden_units))),
        activation_(add("activation", nn::Activation(options.activation))),
        project_(add("project", TransposedDense(options.hidden_units, options.units))) {}

 protected:
  Tensors forward_cached(const Tensors& inputs, KVCache& cache) override {
    Tensors values = inputs;
    Tensor& x = values[0];
    const Tensors qkv = split(qkv_(attention_norm_(x)), 3, 2);
    const Tensor mask = inputs.size() > 1 ? inputs[1] : Tensor();
    x += dropout_(output_(attention(qkv[0], qkv[1], qkv[2], attrs_, mask, cache)));
    x += dropout_(project_(activation_(expand_(mlp_norm_(x)))));
    return values;
  }

 private:
  AttentionAttrs attrs_;
  nn::Dropout& dropout_;
  nn::LayerNorm& attention_norm_;
  TransposedDense& qkv_;
  TransposedDense& output_;
  nn::LayerNorm& mlp_norm_;
  TransposedDense& expand_;
  nn::Activation& activation_;
  TransposedDense& project_;
};

DecoderOptions completed(DecoderOptions options) {
  constexpr int most_layers = DecoderOptions::most_layers;
  require(options.layers > 0 && options.layers <= most_layers,
          "Decoder: layers is {}, but must be from 1 to {}", options.layers, most_layers);
  require(options.heads > 0, "Decoder: heads is {}, but must be positive", options.heads);
  require(options.windows.empty() || std::ssize(options.windows) == options.layers,
          "Decoder: there are {} windows, but must be one for each of {} layers, or none",
          options.windows.size(), options.layers);
  require(options.head_units || options.units % options.heads == 0,
          "Decoder: {} units do not divide into {} heads", options.units, options.heads);
  if (options.family == DecoderFamily::gpt2) {
    require(!options.kv_heads && !options.head_units && !options.rotary.defined() &&
                !options.qkv_bias && !options.output_bias && !options.mlp_bias &&
                options.windows.empty(),
            "Decoder: an option of the Llama family is set for GPT-2");
  } else if (!options.rotary.defined()) {
    options.rotary = rotary_frequencies(options.head_units.value_or(options.units / options.heads));
  }
  return options;
}

std::unique_ptr<HybridBlock> final_norm(const DecoderOptions& options) {
  if (options.family == DecoderFamily::gpt2) {
    return std::make_unique<nn::LayerNorm>(nn::LayerNormOptions{.epsilon = options.epsilon});
  }
  return std::make_unique<nn::RMSNorm>(nn::RMSNormOptions{options.epsilon, options.units});
}

// The model computes in float32 even if its embeddings are stored in 16 bits.
Tensor at_least_float32(const Tensor& x) {
  return size_of(x.dtype()) < sizeof(float) ? cast(x, DType::float32) : x;
}

}  // namespace

Decoder::Decoder(const DecoderOptions& options)
    : options_(completed(options)),
      words_(add("words", nn::Embedding(options.vocabulary, options.units))),
      dropout_(add("dropout", nn::Dropout(options.embedding_dropout))),
      layers_(add("layers", nn::HybridSequential())),
      norm_(add("norm", final_norm(options))) {
  for (int layer = 0; layer < options.layers; ++layer) {
    if (options.family == DecoderFamily::gpt2) {
      layers_.add(Gpt2Layer(options_));
    } else {
      layers_.add(LlamaLayer(options_, options.windows.empty() ? 0 : options.windows[layer]));
    }
  }
  if (options.family == DecoderFamily::gpt2) {
    positions_ = &add("positions", nn::Embedding(options.max_length, options.units));
  }
  if (!options.tie_embeddings) {
    head_ = &add("head", nn::Dense(options.vocabulary, {.use_bias = false, .flatten = false}));
  }
}

Tensors Decoder::forward_cached(const Tensors& inputs, KVCache& cache) {
  require(!inputs.empty() && inputs.size() <= 2, "got {} inputs, expected ids and perhaps a mask",
          inputs.size());
  return nn::diagnosed(
      inputs, [&] { return Tensors{logits(inputs, cache)}; },
      [&](const TensorSpecs& specs) {
        const Shape& ids = specs[0].shape;
        nn::require_shape("the ids", ids, {{"batch"}, {"length"}});
        if (specs.size() == 1) return;
        nn::require_mask(specs[1].shape, ids[0], ids[1], cache.is_active() ? -1 : ids[1]);
      });
}

Tensor Decoder::logits(const Tensors& inputs, KVCache& cache) const {
  Tensors values = inputs;
  Tensor& x = values[0];
  x = at_least_float32(words_(inputs[0]));
  if (positions_ != nullptr) {
    Tensor places = cache.positions(x);
    if (inputs.size() > 1) {  // Padding takes up no position.
      places = relu(take(cumsum(cast(inputs[1], DType::float32), 1), places, 1) - 1);
    }
    // With a cache, the text's length is a value and not a shape, so only a kernel can check it.
    const Domain known{
        fmt::format(
            "the text is longer than the model's max_length of {} tokens: one of its positions",
            options_.max_length),
        0, static_cast<double>(options_.max_length - 1)};
    x += at_least_float32(embedding(checked(places, known), positions_->weight().data()));
  }
  x = dropout_(x);
  x = layers_(values, cache)[0];
  if (cache.is_active()) x = flatten(slice_axis(x, 1, -1));
  x = norm_(x);
  if (head_ != nullptr) return (*head_)(x);
  return fully_connected(x, words_.weight().data_for(x), {}, /*flatten=*/false);
}

NameMap Decoder::transformers_names() const {
  NameMap names{{"lm_head.weight", head_ != nullptr ? "head.weight" : ""}};
  if (options_.family == DecoderFamily::llama) {
    names.add("model.embed_tokens.weight", "words.weight")
        .add("model.norm.weight", "norm.gamma")
        .add("model.layers.*.input_layernorm.weight", "layers.*.attention_norm.gamma")
        .add("model.layers.*.post_attention_layernorm.weight", "layers.*.mlp_norm.gamma")
        .add("model.layers.*.self_attn.rotary_emb.inv_freq", "");
    for (const std::string part : {"query", "key", "value", "output"}) {
      names.add("model.layers.*.self_attn." + part.substr(0, 1) + "_proj.*",
                "layers.*.attention." + part + ".*");
    }
    for (const std::string part : {"gate", "up", "down"}) {
      names.add("model.layers.*.mlp." + part + "_proj.*", "layers.*.mlp." + part + ".*");
    }
    return names;
  }
  for (const std::string top : {"transformer.", ""}) {  // Files have either.
    names.add(top + "wte.weight", "words.weight")
        .add(top + "wpe.weight", "positions.weight")
        .add(top + "h.*.attn.bias", "")
        .add(top + "h.*.attn.masked_bias", "")
        .add(top + "h.*.attn.c_attn.*", "layers.*.qkv.*")
        .add(top + "h.*.attn.c_proj.*", "layers.*.output.*")
        .add(top + "h.*.mlp.c_fc.*", "layers.*.expand.*")
        .add(top + "h.*.mlp.c_proj.*", "layers.*.project.*");
    add_norm_names(names, top + "ln_f", "norm");
    add_norm_names(names, top + "h.*.ln_1", "layers.*.attention_norm");
    add_norm_names(names, top + "h.*.ln_2", "layers.*.mlp_norm");
  }
  return names;
}

Decoder Decoder::from_folder(const std::filesystem::path& folder) {
  Decoder decoder(DecoderOptions::from_config(folder / "config.json"));
  const std::filesystem::path index = folder / "model.safetensors.index.json";
  const std::filesystem::path whole = folder / "model.safetensors";
  decoder.load_parameters(
      !exists(whole) && exists(index) ? index : whole,
      {.names = decoder.transformers_names(), .keep_16_bits = true, .mapped = true});
  return decoder;
}

}  // namespace parton::zoo
