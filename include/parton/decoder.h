// Language models that predict the next token. See docs/generation.md.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <parton/nn/attention.h>
#include <parton/nn/containers.h>

namespace parton::zoo {

/// The defaults are those of SmolLM2-135M.
struct DecoderOptions {
  enum class Family {
    llama,  ///< Rotary embeddings, RMSNorm and a gated MLP. Mistral and Qwen2 are among them.
    gpt2,   ///< Learned positions, LayerNorm and a plain MLP.
  };

  static constexpr int most_layers = 4096;

  Family family = Family::llama;
  std::int64_t vocabulary = 49152;
  std::int64_t units = 576;          ///< The model's width: features of each token.
  std::int64_t hidden_units = 1536;  ///< Inside each MLP.
  int layers = 30;
  std::int64_t heads = 9;
  /// The context length, in tokens, that the model was trained for. For GPT-2, more is an error.
  std::int64_t max_length = 8192;
  double epsilon = 1e-5;  ///< For the normalization layers.
  std::string activation = "silu";
  bool tie_embeddings = true;  ///< Whether the embedding's weight gives the logits too.
  double attention_dropout = 0;
  double residual_dropout = 0;
  double embedding_dropout = 0;

  // The rest are for the Llama family only. See nn::AttentionOptions.
  std::optional<std::int64_t> kv_heads{};
  std::optional<std::int64_t> head_units{};
  Tensor rotary{};  ///< By default, rotary_frequencies() of a head.
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  std::vector<std::int64_t> windows{};  ///< Empty, or each layer's sliding window (0: none).

  /// Reads a "config.json" of Hugging Face's Transformers. Throws for another model type, and for
  /// any key that would change the result and is not implemented.
  PARTON_API static DecoderOptions from_config(const std::filesystem::path& file);
};

/// A decoder-only transformer. It takes (ids) or (ids, mask), each batch x length, and gives
/// logits: batch x length x vocabulary. With a KVCache it gives the logits of the last token alone,
/// batch x vocabulary. The mask has 1 for a token and 0 for padding, as attention() takes it.
class PARTON_API Decoder : public HybridBlock {
 public:
  explicit Decoder(const DecoderOptions& options);
  /// Loads a Hugging Face model folder: its "config.json" and safetensors, sharded or not. The
  /// weights are memory-mapped, and keep their type: see LoadOptions. It computes in float32.
  static Decoder from_folder(const std::filesystem::path& folder);

  const DecoderOptions& options() const { return options_; }
  /// For loading and saving under the names that Transformers gives this model's weights.
  NameMap transformers_names() const;

 protected:
  Tensors forward_cached(const Tensors& inputs, KVCache& cache) override;

 private:
  Tensor logits(const Tensors& inputs, KVCache& cache) const;

  DecoderOptions options_;
  nn::Embedding& words_;
  nn::Embedding* positions_ = nullptr;
  nn::Dropout& dropout_;
  nn::HybridSequential& layers_;
  HybridBlock& norm_;
  nn::Dense* head_ = nullptr;
};

}  // namespace parton::zoo
