// Reading the configuration files of Hugging Face's Transformers. A key that is absent has the
// default that it has there.
#include <cmath>
#include <map>
#include <numbers>
#include <set>

#include <parton/decoder.h>
#include <parton/generation.h>

#include "base/error.h"
#include "formats/files.h"
#include "gluon/data/text/settings.h"

namespace parton {
namespace {

// A JSON object that knows which of its keys have been read.
class ModelConfig {
 public:
  explicit ModelConfig(Json object) : object_(std::move(object)) {}

  // Null if it is absent or null.
  const Json* find(const std::string& key) {
    read_.insert(key);
    const auto found = object_.find(key);
    return found == object_.end() || found->is_null() ? nullptr : &*found;
  }
  bool is_null(const std::string& key) const {
    return object_.contains(key) && object_[key].is_null();
  }

  template <class T>
  T get(const std::string& key, T fallback) {
    const Json* const value = find(key);
    return value == nullptr ? fallback : Options{{key, text_of(*value)}}.get<T>(key);
  }
  std::string text(const std::string& key, const char* fallback) {
    return get<std::string>(key, fallback);
  }
  template <class T>
  T positive(const std::string& key, T fallback) {
    const T value = get(key, fallback);
    require(value > 0 && static_cast<double>(value) <= std::numeric_limits<int>::max(),
            "'{}' is {}, but must be given, positive and below 2^31", key, value);
    return value;
  }

  // For a key of which only one value is implemented.
  template <class T>
  void expect(const std::string& key, T only) {
    require(get(key, only) == only, "'{}' is {}, which is not implemented", key, get(key, only));
  }
  void ignore(std::initializer_list<const char*> keys) { read_.insert(keys.begin(), keys.end()); }

  // Nothing is known of any other key, so it may well change the result.
  void refuse_the_rest() const {
    std::vector<std::string> unknown;
    for (const auto& item : object_.items()) {
      if (read_.contains(item.key()) || item.key().starts_with('_') || item.value().is_null())
        continue;
      unknown.push_back(item.key());
    }
    require(unknown.empty(),
            "it has keys that are not implemented: {}. If they have no bearing on the logits, take "
            "them out",
            join(unknown));
  }

 private:
  Json object_;
  std::set<std::string> read_;
};

// They describe the file, other heads, initialization or generation.
void ignore_keys_without_effect(ModelConfig& config) {
  config.ignore({"architectures", "transformers_version", "transformers.js_config", "dtype",
                 "torch_dtype", "name_or_path", "tokenizer_class", "unsloth_version",
                 "unsloth_fixed", "is_llama_config"});
  config.ignore({"id2label", "label2id", "num_labels", "problem_type", "task_specific_params",
                 "summary_activation", "summary_first_dropout", "summary_proj_to_labels",
                 "summary_type", "summary_use_proj"});
  config.ignore({"initializer_range", "gradient_checkpointing", "pretraining_tp", "use_cache",
                 "return_dict", "output_attentions", "output_hidden_states", "output_past",
                 "chunk_size_feed_forward", "reorder_and_upcast_attn", "n_ctx", "is_decoder"});
  config.ignore({"bos_token_id", "eos_token_id", "pad_token_id", "do_sample", "max_length",
                 "temperature", "top_k", "top_p"});
}

std::string activation_in(ModelConfig& config, const std::string& key, const char* fallback) {
  const std::map<std::string, std::string> names{{"silu", "silu"},
                                                 {"swish", "silu"},
                                                 {"relu", "relu"},
                                                 {"gelu", "gelu"},
                                                 {"gelu_new", "gelu_tanh"},
                                                 {"gelu_fast", "gelu_tanh"},
                                                 {"gelu_pytorch_tanh", "gelu_tanh"}};
  const std::string name = config.text(key, fallback);
  require(names.contains(name), "'{}' is '{}', which is not implemented", key, name);
  return names.at(name);
}

// Llama 3's RoPE scaling lowers the low frequencies, keeps the high ones, and blends those in
// between.
void stretch_as_llama3(std::vector<float>& frequencies, float factor, ModelConfig& rope) {
  const float low = rope.positive("low_freq_factor", 0.0F);
  const float high = rope.positive("high_freq_factor", 0.0F);
  const float trained_length = rope.positive("original_max_position_embeddings", 0.0F);
  require(low < high, "'low_freq_factor' must be below 'high_freq_factor'");
  for (float& frequency : frequencies) {
    const float turns = trained_length / (2 * std::numbers::pi_v<float> / frequency);
    const float kept = std::clamp((turns - low) / (high - low), 0.0F, 1.0F);
    frequency = (1 - kept) * frequency / factor + kept * frequency;
  }
}

Tensor frequencies_in(ModelConfig& config, std::int64_t head_units) {
  const Json* const newer = config.find("rope_parameters");
  const Json* const older = config.find("rope_scaling");
  const Json given = older != nullptr ? *older : newer != nullptr ? *newer : Json::object();
  require(given.is_object(), "its rope parameters are not a JSON object");
  ModelConfig rope(given);
  for (ModelConfig* const holder : {&config, &rope}) holder->expect("partial_rotary_factor", 1.0);
  config.expect("rope_interleaved", false);
  const double base = rope.positive("rope_theta", config.positive("rope_theta", 10000.0));
  std::vector<float> frequencies = rotary_frequencies(head_units, base).to_vector();
  const std::string type = rope.get("rope_type", rope.text("type", "default"));
  if (type != "default") {
    require(type == "linear" || type == "llama3",
            "the rope type '{}' is not implemented; default, linear and llama3 are", type);
    const float factor = rope.positive("factor", 0.0F);
    if (type == "llama3") {
      stretch_as_llama3(frequencies, factor, rope);
    } else {
      for (float& frequency : frequencies) frequency /= factor;
    }
  }
  rope.refuse_the_rest();
  return Tensor::from(frequencies, {std::ssize(frequencies)});
}

std::vector<std::int64_t> windows_in(ModelConfig& config, bool is_qwen, int layers) {
  const bool slides =
      !config.is_null("sliding_window") && (!is_qwen || config.get("use_sliding_window", false));
  if (is_qwen) config.ignore({"use_sliding_window"});
  const auto given = config.get<std::int64_t>("sliding_window", 4096);
  const std::int64_t window = slides ? config.positive("sliding_window", given) : 0;
  const int first = is_qwen ? config.get("max_window_layers", 28) : 0;
  const Json* const types = is_qwen ? config.find("layer_types") : nullptr;
  require(types == nullptr || (types->is_array() && std::ssize(*types) == layers),
          "'layer_types' must have an entry for each of the {} layers", layers);
  std::vector<std::int64_t> windows;
  for (int layer = 0; layer < layers; ++layer) {
    const std::string type = types != nullptr ? text_of((*types)[layer])
                             : layer >= first ? "sliding_attention"
                                              : "full_attention";
    require(type == "sliding_attention" || type == "full_attention",
            "the layer type '{}' is not implemented", type);
    windows.push_back(type == "full_attention" ? 0 : window);
  }
  return windows;
}

int layers_in(ModelConfig& config, const std::string& key, int fallback) {
  const int layers = config.positive(key, fallback);
  require(layers <= zoo::DecoderOptions::most_layers, "'{}' is {}, but the limit is {}", key,
          layers, +zoo::DecoderOptions::most_layers);
  return layers;
}

zoo::DecoderOptions llama_options(ModelConfig& config, const std::string& type) {
  const bool is_llama = type == "llama";
  const bool is_qwen = type == "qwen2";
  zoo::DecoderOptions options{
      .vocabulary = config.positive<std::int64_t>("vocab_size", 0),
      .units = config.positive<std::int64_t>("hidden_size", 0),
      .hidden_units = config.positive<std::int64_t>("intermediate_size", 0),
      .layers = layers_in(config, "num_hidden_layers", 0),
      .heads = config.positive<std::int64_t>("num_attention_heads", 0),
      .max_length = config.positive<std::int64_t>("max_position_embeddings", 2048),
      .epsilon = config.get("rms_norm_eps", 1e-6),
      .activation = activation_in(config, "hidden_act", "silu"),
      .tie_embeddings = config.get("tie_word_embeddings", false),
      .attention_dropout = config.get("attention_dropout", 0.0)};
  options.kv_heads = config.positive("num_key_value_heads", options.heads);
  options.head_units = config.positive("head_dim", options.units / options.heads);
  options.rotary = frequencies_in(config, options.head_units.value());
  if (is_llama) {
    options.qkv_bias = options.output_bias = config.get("attention_bias", false);
    options.mlp_bias = config.get("mlp_bias", false);
  } else {
    options.qkv_bias = is_qwen;
    options.windows = windows_in(config, is_qwen, options.layers);
    config.expect("use_mrope", false);
  }
  return options;
}

zoo::DecoderOptions gpt2_options(ModelConfig& config) {
  config.expect("scale_attn_weights", true);
  config.expect("scale_attn_by_inverse_layer_idx", false);
  const auto units = config.positive<std::int64_t>("n_embd", 768);
  return {.family = zoo::DecoderOptions::Family::gpt2,
          .vocabulary = config.positive<std::int64_t>("vocab_size", 50257),
          .units = units,
          .hidden_units = config.positive("n_inner", 4 * units),
          .layers = layers_in(config, "n_layer", 12),
          .heads = config.positive<std::int64_t>("n_head", 12),
          .max_length = config.positive<std::int64_t>("n_positions", 1024),
          .epsilon = config.get("layer_norm_epsilon", 1e-5),
          .activation = activation_in(config, "activation_function", "gelu_new"),
          .tie_embeddings = config.get("tie_word_embeddings", true),
          .attention_dropout = config.get("attn_pdrop", 0.1),
          .residual_dropout = config.get("resid_pdrop", 0.1),
          .embedding_dropout = config.get("embd_pdrop", 0.1)};
}

}  // namespace

zoo::DecoderOptions zoo::DecoderOptions::from_config(const std::filesystem::path& file) {
  return reading(file, [&] {
    ModelConfig config(data::read_settings(file));
    const std::string type = config.text("model_type", "");
    require(type == "llama" || type == "mistral" || type == "qwen2" || type == "gpt2",
            "its model_type is '{}', but a Decoder is a llama, mistral, qwen2 or gpt2", type);
    DecoderOptions options = type == "gpt2" ? gpt2_options(config) : llama_options(config, type);
    config.expect("add_cross_attention", false);
    config.expect("is_encoder_decoder", false);
    ignore_keys_without_effect(config);
    config.refuse_the_rest();
    return options;
  });
}

std::vector<std::int64_t> read_end_tokens(const std::filesystem::path& folder) {
  std::vector<std::int64_t> tokens;
  for (const char* name : {"generation_config.json", "config.json"}) {
    if (!tokens.empty() || !exists(folder / name)) continue;
    reading(folder / name, [&] {
      // A single id iterates as itself, and null as nothing.
      for (const Json& id : data::read_settings(folder / name).value("eos_token_id", Json())) {
        tokens.push_back(integer_in(id));
      }
    });
  }
  return tokens;
}

}  // namespace parton
