// zoo::Decoder, against Transformers.
#include <nlohmann/json.hpp>

#include "gluon/tiny_decoder.h"

namespace parton::test {
namespace {

TEST_CASE("a decoder gives the logits and the greedy tokens of Transformers") {
  const std::string name = GENERATE("llama", "llama3", "qwen2", "mistral", "gpt2");
  CAPTURE(name);
  TinyDecoder tiny(name);
  const Tensor& mask = tiny.answers["mask"];
  const Tensor real = expand_dims(cast(mask, DType::float32), 2);
  const auto prompt = slice_axis(tiny.answers["ids"], 0, 0, 1).to_vector<std::int64_t>();
  in_every_mode(tiny.net, [&] {
    CHECK_CLOSE(tiny.net(tiny.answers["ids"]), tiny.answers["logits"]);
    CHECK_CLOSE(tiny.net({tiny.answers["ids"], mask})[0] * real,
                tiny.answers["masked_logits"] * real);

    KVCache cache;
    KVCache padded;
    for (const auto& [begin, end] : {std::pair{0, 6}, {6, 7}, {7, 8}, {8, 12}}) {
      CHECK_CLOSE(tiny.net(tiny.ids(begin, end), cache), tiny.logits(end - 1));
      CHECK_CLOSE(tiny.net({tiny.ids(begin, end), mask}, padded)[0],
                  tiny.logits(end - 1, "masked_logits"));
    }
    CHECK(generate(tiny.net, prompt, {.max_tokens = 16}) ==
          tiny.answers["greedy"].to_vector<std::int64_t>());
  });
}

TEST_CASE("hpu takes a whole decoder, in a dozen kernels a layer") {
  NEEDS_BACKEND("hpu");
  TinyDecoder tiny("llama");
  const PartitionReport report =
      tiny.net.optimize_for(tiny.ids(0, 12), {.backend = "hpu"}, {{"strict", true}});
  REQUIRE(report.subgraphs.size() == 1);
  const Strings& kernels = report.subgraphs[0].kernels;
  CHECK(std::ranges::count(kernels, "fused attention") == tiny.net.options().layers);
  CHECK(std::ssize(kernels) <= 12 * tiny.net.options().layers + 8);
}

TEST_CASE("a decoder saves its weights as Transformers names them, and loads them from shards") {
  TinyDecoder tiny(GENERATE("llama3", "gpt2"));
  const TempFolder folder;
  std::filesystem::copy(tiny.folder / "config.json", folder / "config.json");
  tiny.net.save_parameters(folder / "saved.safetensors", tiny.net.transformers_names());
  TensorMap original;
  for (const auto& [name, value] : load_tensors(tiny.folder / "model.safetensors"))
    original[name] = value;
  nlohmann::json index;
  std::array<NamedTensors, 2> shards;
  for (const NamedTensor& array : load_tensors(folder / "saved.safetensors")) {
    CHECK_SAME(array.value, original.at(array.name));
    const std::size_t shard = array.name.size() % 2;
    shards[shard].push_back(array);
    index["weight_map"][array.name] = std::to_string(shard) + ".safetensors";
  }
  for (const int i : {0, 1}) save_tensors(folder / (std::to_string(i) + ".safetensors"), shards[i]);
  write_file(folder / "model.safetensors.index.json", index.dump());
  CHECK_CLOSE(zoo::Decoder::from_folder(folder / "")(tiny.ids(0, 12)), tiny.answers["logits"]);
}

TEST_CASE("a configuration that would change the result and is not implemented is refused") {
  const auto [name, change, message] = GENERATE(table<std::string, std::string, std::string>(
      {{"llama", R"({"model_type": "gemma"})", "model_type is 'gemma'"},
       {"llama", R"({"final_logit_softcapping": 30})", "not implemented: final_logit_softcapping"},
       {"llama", R"({"quantization_config": {"bits": 4}})", "not implemented: quantization_config"},
       {"llama", R"({"rope_scaling": {"type": "yarn", "factor": 4}})", "'yarn' is not implemented"},
       {"llama", R"({"partial_rotary_factor": 0.5})", "'partial_rotary_factor' is 0.5"},
       {"llama", R"({"rope_interleaved": true})", "'rope_interleaved' is true"},
       {"llama", R"({"hidden_act": "relu2"})", "'relu2'"},
       {"llama", R"({"hidden_size": null})", "'hidden_size' is 0, but must be given"},
       {"llama", R"({"num_hidden_layers": 1e9})", "the limit is 4096"},
       {"qwen2", R"({"layer_types": ["full_attention"]})", "an entry for each"},
       {"gpt2", R"({"scale_attn_by_inverse_layer_idx": true})",
        "'scale_attn_by_inverse_layer_idx'"},
       {"gpt2", R"({"add_cross_attention": true})", "'add_cross_attention'"}}));
  nlohmann::json config =
      nlohmann::json::parse(read_file(fixture("transformers/" + name + "/config.json")));
  config.update(nlohmann::json::parse(change));
  const TempFolder folder;
  const std::filesystem::path file = folder / "config.json";
  write_file(file, config.dump());
  CHECK_ERROR(zoo::DecoderOptions::from_config(file), says(message) && says("config.json"));
}

TEST_CASE("an exported decoder takes a KVCache again") {
  TinyDecoder tiny(GENERATE("qwen2", "gpt2"));
  tiny.net.hybridize({.backend = has_backend("hpu") ? "hpu" : ""});
  KVCache cache;
  for (const int token : {0, 1}) tiny.net(tiny.ids(token, token + 1), cache);
  const TempFolder folder;
  SymbolBlock imported = folder.round_trip(tiny.net, {"data", "cache", "cache_length"});
  cache.clear();
  for (const auto& [begin, end] : {std::pair{0, 5}, {5, 6}, {6, 12}}) {
    CHECK_CLOSE(imported(tiny.ids(begin, end), cache), tiny.logits(end - 1));
  }
  tiny.net(tiny.ids(0, 3));
  CHECK_ERROR(folder.round_trip(tiny.net)(tiny.ids(0, 3), cache),
              says("exported after a call with a cache"));
}

}  // namespace
}  // namespace parton::test
